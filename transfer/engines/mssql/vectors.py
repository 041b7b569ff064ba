"""Vectors as text that loses nothing. The server prints eight digits, and a float can need nine."""

import struct
from collections.abc import Sequence

_SINGLE, _BITS = struct.Struct("<f"), struct.Struct("<I")

INEXACT = ""
"""This stands for a vector whose text, as the server printed it, could mean several vectors."""


def exact_text(fetched: Sequence[float] | str | None, is_half: bool) -> str | None:
    """A driver gives the elements if it and the server can, and otherwise the server's text."""
    if fetched is None:
        return None
    if not isinstance(fetched, str):
        return f"[{','.join(map(_format_element, fetched))}]"
    return fetched if is_half or all(map(_is_unambiguous, fetched[1:-1].split(","))) else INEXACT


def _format_element(element: float) -> str:
    """Print it as the server does, unless that would read back as another float."""
    text = f"{element:.7e}"
    if _SINGLE.pack(float(text)) != _SINGLE.pack(element):
        text = f"{element:.8e}"
    return f"{text[:-2]}0{text[-2:]}"


def _is_unambiguous(text: str) -> bool:
    if not (size := abs(float(text))):
        return True
    [bits] = _BITS.unpack(_SINGLE.pack(size))
    rounding = 0.500001 * 10.0 ** (int(text.lower().partition("e")[2] or 0) - 7)
    neighbours = (_SINGLE.unpack(_BITS.pack(bits + step))[0] for step in (-1, 1))
    return all(abs(neighbour - size) > rounding for neighbour in neighbours)
