"""Rows as Arrow arrays through ADBC, for an installation that has no compiled loops."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
from adbc_driver_postgresql import StatementOptions, dbapi

from transfer.engines.postgres.connection import Server
from transfer.engines.protocols import BATCH_BYTES
from transfer.model.types import DataType


class AdbcConnection:
    # It would make text of them, and more slowly than the server does.
    decodes_decimals = False

    def __init__(self, server: Server) -> None:
        self._server = server
        try:
            self._connection = dbapi.connect(server.dsn, autocommit=True)
        except dbapi.Error as error:
            raise server.explain_connect(error) from None
        self.execute(server.set_up)

    @contextmanager
    def _cursor(self) -> Iterator[dbapi.Cursor]:
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except (dbapi.Error, OSError, pa.ArrowException) as error:
            message = " ".join(str(error).partition("Query was:")[0].split())
            _, answered, message = message.rpartition("ERROR: ")
            # An error in the midst of the rows comes without its code.
            state = getattr(error, "sqlstate", None) or ("XX000" if answered else None)
            raise self._server.explain(state, message.partition(" SQLSTATE")[0]) from None

    def execute(self, sql: str) -> None:
        with self._cursor() as cursor:
            cursor.executescript(sql)

    def fetch(self, query: str, sent: Sequence[DataType]) -> Generator[list[pa.Array], None, None]:
        with self._cursor() as cursor:
            size = {StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(BATCH_BYTES)}
            cursor.adbc_statement.set_options(**size)
            cursor.execute(query)
            for batch in cursor.fetch_record_batch():
                yield batch.columns

    def close(self) -> None:
        with suppress(dbapi.Error):
            self._connection.close()
