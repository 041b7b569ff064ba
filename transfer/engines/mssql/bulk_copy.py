"""Bulk copy. It runs on a connection of its own, so it can only fill a staging table.

The session then moves those rows in the transaction that writes their ledger entry.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

import pyarrow as pa

from transfer.engines.mssql import catalog
from transfer.engines.mssql.database import describe_database
from transfer.engines.mssql.driver.connection import Connection, Server
from transfer.engines.mssql.quoting import qualified
from transfer.engines.sql.connections import LazyConnection, closed_on_error
from transfer.errors import TransferError, Transient
from transfer.model.tables import LEDGER_PREFIX, TableName


def _prefix(run: str) -> str:
    return f"{LEDGER_PREFIX}stage_{run}_"


def _copy(cursor: Any, table: str, rows: pa.Table) -> None:
    try:
        cursor.bulkcopy_arrow(table, rows, timeout=0, keep_nulls=True, table_lock=True)
    except (RuntimeError, OSError) as error:
        # These carry no error number by which to tell an outage from a lasting fault.
        raise Transient("Bulk copy into the target failed", said=str(error)) from None


class StagingTables:
    def __init__(self, server: Server, schema: str, run: str, set_tag: str) -> None:
        def connect() -> Connection:
            with closed_on_error(Connection(server)) as connection:
                connection.execute(set_tag)
                return connection

        # On the session's connection, bulk copy would wait for the CREATE TABLE to commit.
        self._connection = LazyConnection(connect)
        self._schema, self._run = schema, run
        self._tables: list[str] = []

    def fill(self, width: int, pieces: Iterable[list[pa.Array]]) -> str:
        """Return a new table with columns c0, c1 and so on."""
        table = qualified(TableName(self._schema, _prefix(self._run) + uuid4().hex))
        names = [f"c{i}" for i in range(width)]
        columns = ", ".join(f"{name} nvarchar(max) NULL" for name in names)
        connection = self._connection()
        connection.execute(f"CREATE TABLE {table} ({columns})")
        self._tables.append(table)
        for piece in pieces:
            with connection.cursor() as cursor:
                connection.call(partial(_copy, cursor, table, pa.table(piece, names)))
        return table

    def clear(self) -> None:
        """Call this once the session's transaction has ended. `sweep` drops what a failure leaves."""
        with suppress(TransferError):
            while self._tables:
                self._connection().execute(f"DROP TABLE IF EXISTS {self._tables.pop()}")

    def close(self) -> None:
        self._connection.close()


def sweep(connection: Connection, run: str) -> None:
    """Drop the tables that a killed runner left."""
    for name in catalog.names(connection, describe_database(connection).default_schema):
        if name.name.startswith(_prefix(run)):
            connection.execute(f"DROP TABLE IF EXISTS {qualified(name)}")
