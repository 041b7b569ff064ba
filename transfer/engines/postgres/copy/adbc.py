"""Rows as Arrow arrays through ADBC, for an installation that has no compiled loops."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
from adbc_driver_postgresql import StatementOptions, dbapi

from transfer.arrow.batches import BATCH_BYTES
from transfer.engines.links.watchdog import Link
from transfer.engines.postgres.connection import Server
from transfer.engines.postgres.settings import WHO, Settings
from transfer.errors import TransferError
from transfer.model.types import DataType


class AdbcConnection:
    """The driver does not show its socket, so each call is made in a thread that can be left."""

    # It would make text of them, and more slowly than the server does.
    decodes_decimals = False

    def __init__(self, server: Server) -> None:
        if server.pooled is None:
            server.probe().close()
        self._server, self._link, self._begun = server, Link(server), False
        connect = partial(dbapi.connect, autocommit=True)
        self._connection = self._link.connect(lambda: server.connected(connect, dbapi.Error))
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise

    def _set_up(self) -> None:
        # The driver prepares each query first, and a pooler must not come between the two steps.
        self._script("BEGIN")
        query = f"SELECT current_setting('server_version_num')::int, {WHO}"
        version, *who = self._call(lambda: self._first_row(query))
        self._script("COMMIT")
        self._settings = settings = Settings(version, self._server.options.lock_timeout)
        settings.pooled = bool(self._server.pooled)
        self._link.established(settings.session(*who))
        if not settings.pooled:
            self._script(settings.for_session(who[0]))

    def _first_row(self, query: str) -> Any:
        with self._connection.cursor() as cursor:
            return cursor.execute(query).fetchall()[0]

    def _call(self, call: Callable[[], Any]) -> Any:
        def translate_errors() -> Any:
            try:
                return call()
            except (dbapi.Error, OSError, pa.ArrowException) as error:
                message = " ".join(str(error).partition("Query was:")[0].split())
                _, answered, message = message.rpartition("ERROR: ")
                # An error in the midst of the rows comes without its code.
                state = getattr(error, "sqlstate", None) or ("XX000" if answered else None)
                raise self._server.explain(state, message.partition(" SQLSTATE")[0]) from None

        return self._link.apart(translate_errors)

    def _script(self, sql: str) -> None:
        def run() -> None:
            with self._connection.cursor() as cursor:
                cursor.executescript(sql)

        self._call(run)

    def execute(self, sql: str) -> None:
        self._script(self._settings.around(sql, not self._begun))
        self._begun |= sql.startswith("BEGIN")

    def fetch(self, query: str, sent: Sequence[DataType]) -> Generator[list[pa.Array], None, None]:
        if alone := self._settings.pooled and not self._begun:
            self.execute("BEGIN")
        # Kept here, so that it is not freed under a call that has been left behind.
        self._cursor = cursor = self._connection.cursor()
        try:
            size = {StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(BATCH_BYTES)}
            cursor.adbc_statement.set_options(**size)
            marked = self._settings.around(query, False)
            batches = self._call(lambda: cursor.execute(marked).fetch_record_batch())
            while (batch := self._call(lambda: next(batches, None))) is not None:
                yield batch.columns
        finally:
            if not self._link.ended:
                self._call(cursor.close)
        if alone:
            self.execute("COMMIT")
            self._begun = False

    def close(self) -> None:
        if not self._link.ended:
            with suppress(TransferError):
                self._call(self._connection.close)
        self._link.close()
