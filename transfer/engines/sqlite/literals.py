"""Between two SQLite files, a column that mixes storage classes travels as SQL literals."""

import re

import pyarrow as pa

from transfer.arrow import undecodable

_INTEGER = re.compile(rb"-?\d+")
_REAL = re.compile(rb"-?\d+\.\d+(e[+-]\d+)?")
_BLOB = re.compile(rb"X'((?:[0-9A-F]{2})*)'")
_TEXT = re.compile(rb"'(.*)'", re.S)


def literal(name: str) -> str:
    """SQLite's `quote` alone would cut text at a NUL, and lose the sign of a zero."""
    return (
        f"CASE WHEN typeof({name}) = 'text' THEN '''' || replace({name}, '''', '''''') || ''''"
        f" WHEN {is_minus_zero(name)} THEN '-0.0' ELSE quote({name}) END"
    )


def is_minus_zero(name: str) -> str:
    return f"(typeof({name}) = 'real' AND atan2({name}, -1) = -pi() AND abs({name}) = 0)"


def by_class(literals: pa.Array) -> list[pa.Array]:
    """Give the values as integers, reals, blobs and text. Each is NULL in all but one of the four."""
    values = [_value(each) for each in undecodable.restored(literals).view(pa.binary()).to_pylist()]
    kinds = (pa.int64(), pa.float64(), pa.binary(), pa.binary())
    *others, texts = (
        pa.array([value if found == number else None for found, value in values], kind)
        for number, kind in enumerate(kinds)
    )
    return [*others, texts.view(pa.string())]


def _value(literal: bytes | None) -> tuple[int, object]:
    if literal is None:
        return 0, None
    if _INTEGER.fullmatch(literal):
        return 0, int(literal)
    if _REAL.fullmatch(literal):
        return 1, float(literal)
    if blob := _BLOB.fullmatch(literal):
        return 2, bytes.fromhex(blob[1].decode())
    # A job's replacement for a bad value need not be a literal.
    return 3, text[1].replace(b"''", b"'") if (text := _TEXT.fullmatch(literal)) else literal
