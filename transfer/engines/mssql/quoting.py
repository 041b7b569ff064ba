"""Names and text as T-SQL."""

import re
from collections.abc import Collection, Iterable

from transfer.model.tables import TableName


def quote(name: str) -> str:
    return "[" + name.replace("]", "]]") + "]"


def qualified(name: TableName) -> str:
    return f"{quote(name.schema)}.{quote(name.name)}"


def ordered(columns: Iterable[str], descending: Collection[str]) -> str:
    return ", ".join(f"{quote(c)} DESC" if c in descending else quote(c) for c in columns)


def literal(text: str) -> str:
    if "\0" in text:
        # Some drivers end the statement there.
        return f"CONVERT(nvarchar(max), 0x{text.encode('utf-16-le').hex()})"
    # The server drops a backslash and the line break after it, so it is given a spare of each.
    kept = re.sub(r"\\(\r?\n)", r"\\\\\1\1", text)
    return "N'" + kept.replace("'", "''") + "'"
