"""ODBC's SQL types to the common model, and what pyodbc returns to Arrow."""

import re
from collections.abc import Sequence
from decimal import Decimal
from uuid import UUID

import pyarrow as pa

from transfer.model.types import BIGINT, DOUBLE, MAX_DECIMAL_DIGITS, OTHER, TEXT, DataType, Kind

# By the type codes of the ODBC specification.
_FIXED = {
    -7: DataType(Kind.BOOLEAN),
    -6: DataType(Kind.INTEGER, 16),
    5: DataType(Kind.INTEGER, 16),
    4: DataType(Kind.INTEGER, 32),
    -5: BIGINT,
    7: DataType(Kind.FLOAT, 32),
    6: DOUBLE,
    8: DOUBLE,
    -11: DataType(Kind.UUID),
    **dict.fromkeys((9, 91), DataType(Kind.DATE)),
    **dict.fromkeys((10, 92), DataType(Kind.TIME, scale=6)),
    **dict.fromkeys((11, 93), DataType(Kind.TIMESTAMP, scale=6)),
    **dict.fromkeys((-2, -3, -4, -98), DataType(Kind.BINARY)),
    **dict.fromkeys((1, 12, -1, -8, -9, -10, -99), TEXT),
}
_DECIMALS = (2, 3)
_TIMES = (Kind.DATE, Kind.TIME, Kind.TIMESTAMP)
AS_HEX = "CASE WHEN {} IS NOT NULL THEN hex({}) END"
_AS_TEXT = "CAST({} AS VARCHAR(4000))"


def reading(dbms: str, code: int, name: str, size: int, scale: int) -> tuple[DataType, str]:
    """A column's type, and the SQL, with {} for its name, that fetches it unaltered."""
    found = _FIXED.get(code)
    # Its driver has money as a float and an oid as signed, and says this of any unsized numeric.
    if dbms == "PostgreSQL" and (
        name in ("money", "oid", "xid") or (name, size, scale) == ("numeric", 28, 6)
    ):
        return OTHER, _AS_TEXT.format("CAST({} AS NUMERIC)" if name == "money" else "{}").replace(
            "(4000)", ""
        )
    if code in _DECIMALS:
        fits = 0 <= scale <= size and 0 < size <= MAX_DECIMAL_DIGITS
        return DataType(Kind.DECIMAL, size, scale) if fits else OTHER, "{}"
    # ODBC's structs have no zone, and Python's times end at the microsecond.
    if found is None or (
        found.kind in _TIMES and (scale > 6 or re.search("(?i)tz|with (local )?time", name))
    ):
        return OTHER, _AS_TEXT
    if found.kind is Kind.INTEGER and "unsigned" in name.lower():
        found = DataType(Kind.INTEGER, found.size, unsigned=True)
    if dbms == "SQLite":
        # Its driver cuts integers to 32 bits, floats to 15 digits and text at a NUL.
        if found.kind is Kind.TEXT:
            return found, AS_HEX
        if found.kind is Kind.INTEGER:
            return BIGINT, "nullif(quote({}), 'NULL')"
        if found.kind is Kind.FLOAT:
            return (
                DOUBLE,
                "CASE WHEN CAST({} AS REAL) <> {} THEN 'inexact' ELSE nullif(quote({}), 'NULL') END",
            )
        if found.kind is Kind.BOOLEAN:
            return found, _AS_TEXT
    if dbms == "PostgreSQL":
        # Its driver drops "BC", and gives infinity as today.
        if found.kind in _TIMES:
            return OTHER if found.kind is Kind.TIME else found, _AS_TEXT
        if name == "bool":
            return DataType(Kind.BOOLEAN), "{}"
    return found, "{}"


def to_array(values: Sequence[object], own: Kind, hexed: bool, wanted: DataType) -> pa.Array:
    """An array that can be cast to `wanted`, or that fails to be if a value does not fit."""
    if hexed:
        return pa.array([None if v is None else bytes.fromhex(str(v)) for v in values], pa.binary())
    if own is Kind.UUID:
        # Drivers differ in the case of their digits.
        values = [None if value is None else UUID(str(value)) for value in values]
        if wanted.kind is Kind.UUID:
            return pa.array([v.bytes if isinstance(v, UUID) else None for v in values], pa.binary())
    if wanted.kind in (Kind.TEXT, Kind.OTHER, Kind.DECIMAL):
        try:
            return pa.array(values, pa.string())
        except pa.ArrowTypeError:
            return pa.array(map(_text, values), pa.string())
    if wanted.kind is Kind.INTEGER and wanted.unsigned:
        return pa.array(map(_text, values), pa.string())
    return pa.array(values)


def _text(value: object) -> str | None:
    if isinstance(value, Decimal):
        return f"{value:f}"
    return None if value is None else str(value)
