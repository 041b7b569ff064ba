"""Text as it is written into SQL, whatever the server's settings."""

import re
from collections.abc import Sequence
from urllib.parse import unquote_to_bytes

from transfer.arrow import undecodable

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def literal(text: str) -> str:
    if text.isascii():
        return _quoted(text)
    return _STRAY_BYTE.sub(lambda byte: f"\\x{ord(byte[0]) & 0xFF:x}", _quoted(_unmarked(text)))


def _quoted(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _unmarked(text: str) -> str:
    """A key that was read from a SQL_ASCII database may not be UTF-8."""
    shown = undecodable.shown(text)
    return text if shown == text else unquote_to_bytes(shown).decode(errors="surrogateescape")


def array_literal(texts: list[str]) -> str:
    joined = "\0".join(texts)
    if not joined.isascii():
        joined = "\0".join(map(_unmarked, texts))
    joined = joined.replace("\\", "\\\\").replace('"', '\\"').replace("\0", '","')
    return literal(f'{{"{joined}"}}' if texts else "{}")


def adapted(parameters: Sequence[object]) -> list[object]:
    """psycopg2 would escape text by the setting that the server had before ours was applied."""

    def spelled(value: object) -> object:
        if isinstance(value, list):
            return adapted(value)
        if isinstance(value, str) and "\\" in value:
            return _Text(value)
        return value

    return [spelled(value) for value in parameters]


class _Text:
    def __init__(self, text: str) -> None:
        self._text = text

    def __conform__(self, _: object) -> "_Text":
        return self

    def getquoted(self) -> bytes:
        return literal(self._text).encode()
