"""The fast way to read a chunk: the server packs each column into one value.

Decoding rows one field at a time costs the client more than it costs the server to send them.
A packed column becomes an Arrow array almost as it is. This way can only succeed or decline; a
chunk that it declines is read row by row, so no result depends on it.
"""

import sys
from array import array as numbers
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from transfer.engines.values import arrow_type
from transfer.model.tables import Column, Table
from transfer.model.types import Kind

# Together these bound what the server holds in memory for one chunk at 256 MB; 20 MB is usual.
MOST_ROWS = 160_000
MOST_ROW_BYTES = 1_600

_SENDERS = {
    "boolean": ("boolsend", 1),
    "smallint": ("int2send", 2),
    "integer": ("int4send", 4),
    "bigint": ("int8send", 8),
    "real": ("float4send", 4),
    "double precision": ("float8send", 8),
    "date": ("date_send", 4),
    "time without time zone": ("time_send", 8),
    "timestamp without time zone": ("timestamp_send", 8),
    "timestamp with time zone": ("timestamptz_send", 8),
    "uuid": ("uuid_send", 16),
}
_TEXTS = (Kind.TEXT, Kind.JSON, Kind.OTHER, Kind.DECIMAL)
# Stand-ins for NULL, and the separator. Real data may hold them too; the counts then disagree.
_NULL_BYTE, _NULL_TEXT, _SEPARATOR = b"\x81", "\x02", "\x01"
DAYS_APART = 10_957
_EPOCH_SHIFT = {Kind.DATE: DAYS_APART} | dict.fromkeys(
    (Kind.TIMESTAMP, Kind.TIMESTAMPTZ), DAYS_APART * 86_400_000_000
)


@dataclass
class Habits:
    """What a table's chunks have shown so far, so that few are read twice."""

    unpackable: bool = False
    with_nulls: set[str] = field(default_factory=set)
    """Other fixed-width columns are packed with no stand-in for NULL, which is cheaper."""


def _sender(column: Column) -> tuple[str, int] | None:
    before, _, rest = (column.native or "").partition("(")
    return _SENDERS.get(before + rest.partition(")")[2])


def query(table: Table, expressions: list[str], rows: str, with_nulls: set[str]) -> str | None:
    """None for a table that cannot be read this way."""
    packed, lengths, fixed_bytes, printed = ["count(*)"], ["0"], 0, False
    for index, column in enumerate(table.columns):
        name = value = f"c{index}"
        if column.type.kind in _TEXTS:
            if column.type.kind is Kind.DECIMAL:
                fixed_bytes += 42
            else:
                lengths.append(f"coalesce(octet_length({name}), 0)::int8")
                value = f"CASE WHEN narrow THEN {name} END"
                printed |= not (column.native or "").startswith(("text", "character varying"))
            null, separator = f"'{_NULL_TEXT}'", f"'{_SEPARATOR}'"
        elif sender := _sender(column):
            fixed_bytes += sender[1]
            value = f"{sender[0]}({name})"
            if column.type.kind is Kind.BOOLEAN:
                value = f"CASE WHEN {name} THEN '\\001'::bytea WHEN NOT {name} THEN '\\000' END"
            if column.name not in with_nulls:
                packed += [f"string_agg({value}, NULL)", "NULL::bigint"]
                continue
            null, separator = f"'\\x{(_NULL_BYTE * sender[1]).hex()}'", "NULL"
        else:
            return None
        present = f"count({name})" if column.nullable else "count(*)"
        packed += [f"string_agg(coalesce({value}, {null}), {separator})", present]
    if fixed_bytes > MOST_ROW_BYTES or len(table.columns) > 400:
        return None
    selected = ", ".join(f"{sql} AS c{index}" for index, sql in enumerate(expressions))
    narrow = f"{' + '.join(lengths)} <= {MOST_ROW_BYTES - fixed_bytes}"
    # OFFSET keeps the planner from printing a value once to measure it and again to send it.
    chunk = f"SELECT {selected} FROM {rows}{' OFFSET 0' * printed}"
    measured = f"SELECT *, {narrow} AS narrow FROM ({chunk}) chunk LIMIT {MOST_ROWS}"
    return f"SELECT {', '.join(packed)} FROM ({measured}) measured"


def unforeseen_nulls(table: Table, result: list[pa.Array]) -> set[str]:
    """The columns that came out short, because they were packed as if they had no NULL."""
    rows = result[0][0].as_py()
    return {
        column.name
        for column, packed in zip(table.columns, result[1::2], strict=True)
        if column.type.kind not in _TEXTS
        and (sender := _sender(column))
        and (pc.binary_length(packed)[0].as_py() or 0) != rows * sender[1]
    }


def unpack(table: Table, result: list[pa.Array]) -> list[pa.Array] | None:
    """The columns as ADBC would have given them row by row, or None to decline."""
    rows = result[0][0].as_py()
    if rows >= MOST_ROWS:
        return None
    if rows == 0:
        return [pa.nulls(0, arrow_type(column.type)) for column in table.columns]
    arrays = []
    for column, packed, present in zip(table.columns, result[1::2], result[2::2], strict=True):
        if column.type.kind in _TEXTS:
            values, null = (
                pc.split_pattern(packed, _SEPARATOR).flatten(),
                pa.scalar(_NULL_TEXT, pa.string()),
            )
        else:
            values, null = _fixed(column, packed[0].as_buffer(), rows)
            if not present[0].is_valid:
                arrays.append(_typed(column, values))
                continue
        is_there = pc.not_equal(values, null)
        if len(values) != rows or is_there.true_count != present[0].as_py():
            return None
        if is_there.true_count < rows:
            buffers = [is_there.buffers()[1], *values.buffers()[1:]]
            values = pa.Array.from_buffers(values.type, rows, buffers)
        arrays.append(values if column.type.kind in _TEXTS else _typed(column, values))
    return arrays


def _fixed(column: Column, packed: pa.Buffer, rows: int) -> tuple[pa.Array, pa.Scalar]:
    width = len(packed) // rows
    if column.type.kind is Kind.UUID:
        kind, null = pa.binary(width), _NULL_BYTE * width
        return pa.Array.from_buffers(kind, rows, [None, packed]), pa.scalar(null, kind)
    swapped = numbers({1: "b", 2: "h", 4: "i", 8: "q"}[width])
    swapped.frombytes(memoryview(packed))
    if sys.byteorder == "little":
        swapped.byteswap()
    kind = pa.type_for_alias(f"int{width * 8}")
    values = pa.Array.from_buffers(kind, rows, [None, pa.py_buffer(swapped)])
    return values, pa.scalar(int.from_bytes(_NULL_BYTE * width, signed=True), kind)


def _typed(column: Column, values: pa.Array) -> pa.Array:
    if column.type.kind is Kind.BOOLEAN:
        return values.cast(pa.bool_())
    if column.type.kind in (Kind.UUID, Kind.INTEGER):
        return values
    if shift := _EPOCH_SHIFT.get(column.type.kind):
        values = pc.add(values, pa.scalar(shift, values.type))
    return values.view(arrow_type(column.type))
