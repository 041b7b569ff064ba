"""Checking that a target's generated columns compute the source's values."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from transfer.arrow import values
from transfer.engines.mysql import reading, writing
from transfer.engines.mysql.client.connection import Connection
from transfer.engines.mysql.client.quoting import quote
from transfer.engines.mysql.dialect import MysqlDialect
from transfer.model.tables import Column, Table
from transfer.model.types import BIGINT

_TRIAL = "_transfer_trial"
_POSITION = Column("_transfer_position", BIGINT, "bigint", nullable=False)


def checked(
    connection: Connection,
    dialect: MysqlDialect,
    present: Table,
    table: Table,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """Yield the batches without generated columns, after trying each in a table like `present`."""
    computed = {i: c for i, c in enumerate(table.columns) if c.generated}
    given = {i: replace(c, name=f"_transfer_{i}", generated=None) for i, c in computed.items()}
    columns = [replace(c, nullable=True) for c in (*present.columns, *given.values())]
    parts = [*(dialect.column(present, c) for c in columns), f"{_POSITION.name} bigint PRIMARY KEY"]
    connection.execute(f"DROP TEMPORARY TABLE IF EXISTS {_TRIAL}")
    connection.execute(f"CREATE TEMPORARY TABLE {_TRIAL} ({', '.join(parts)}) {dialect.options}")
    sent = (given.get(index, column) for index, column in enumerate(table.columns))
    trial = replace(table, columns=(*sent, _POSITION))
    kept = [index for index in range(len(table.columns)) if index not in computed]
    for batch in batches:
        numbered = batch.append_column("position", pa.array(range(len(batch)), pa.int64()))
        writing.insert(connection, _TRIAL, trial, [numbered])
        for index, column in computed.items():
            same = f"{_bytes(column)} <=> {_bytes(given[index])}"
            query = f"SELECT MIN({quote(_POSITION.name)}) FROM {_TRIAL} WHERE NOT ({same})"
            if (row := connection.execute(query)[0][0]) is not None:
                key = values.key_of(table, batch.columns, row)
                cure = dialect.regenerate(table, column, replace(column, generated=None))
                raise values.miscomputed(table, [column], key, cure[1][0] if cure else None)
        connection.execute(f"DELETE FROM {_TRIAL}")
        yield batch.select(kept)


def _bytes(column: Column) -> str:
    return f"CAST({reading.expression(column)} AS BINARY)"
