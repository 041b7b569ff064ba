"""Inserting Arrow's rows, each value with the storage class that it should have."""

import pyarrow as pa

from transfer.arrow import undecodable, values
from transfer.engines.sql.dialect import quote
from transfer.engines.sqlite import literals, types
from transfer.engines.sqlite.database import Connection
from transfer.model.tables import Table


def insert(connection: Connection, into: str, table: Table, rows: pa.Table) -> None:
    """The target computes its generated columns, and must come to the values that are given."""
    bound: list[pa.Array] = []
    stored, checks = {}, []
    for index, (column, array) in enumerate(zip(table.columns, rows.columns, strict=True)):
        parts = _parameters(types.is_mixed(column), array.combine_chunks())
        marks = ", ".join(f"?{len(bound) + number + 1}" for number in range(len(parts)))
        value = marks if len(parts) == 1 else f"coalesce({marks})"
        bound += parts
        if column.generated:
            checks.append(f"WHEN {quote(column.name)} IS NOT {value} COLLATE BINARY THEN {index}")
        else:
            stored[quote(column.name)] = value
    # OR ABORT overrides a table's own ON CONFLICT IGNORE or REPLACE, which would lose rows.
    sql = f"INSERT OR ABORT INTO {into} ({', '.join(stored)}) VALUES ({', '.join(stored.values())})"
    parameters = pa.record_batch(bound, [f"p{number}" for number in range(len(bound))])
    if not checks:
        connection.insert(sql, parameters)
        return
    found = connection.query(f"{sql} RETURNING CASE {' '.join(checks)} END", parameters)
    for row, (index,) in enumerate(found):
        if index is not None:
            key = values.key_of(table, rows.columns, row)
            raise values.miscomputed(table, [table.columns[index]], key)


def _parameters(is_mixed: bool, array: pa.Array) -> list[pa.Array]:
    if is_mixed:
        return literals.by_class(array)
    if pa.types.is_decimal(array.type):
        return [array.cast(pa.string())]
    return [undecodable.restored(array) if array.type == pa.string() else array]
