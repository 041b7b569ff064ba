"""A connection at the level of libpq, whose every wait the watchdog can end.

Statements are sent as plain text and never prepared, which poolers and replication both need.
Of psycopg's calls into libpq only `exec_` releases the GIL. So the socket does not block, and all
other waiting is done here.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from trackingdb.postgres import connect
from transfer.engines.links.peers import Peer
from transfer.engines.links.watchdog import Link
from transfer.engines.postgres.driver.errors import explain, explain_connect
from transfer.errors import TransferError

_UNIQUE_VIOLATION, _SERIALIZATION_FAILURE = "23505", "40001"
_WORDS = DiagnosticField.MESSAGE_PRIMARY, DiagnosticField.MESSAGE_DETAIL, DiagnosticField.CONTEXT


class LibpqConnection:
    def __init__(self, server: Peer, dsn: str, probing: bool = False) -> None:
        def open_connection() -> psycopg.Connection:
            try:
                return connect(psycopg.Connection, dsn)
            except psycopg.Error as error:
                raise explain_connect(server.role, error) from None

        self.link = Link(server, probing)
        self._owner = self.link.connect(open_connection)
        self.pgconn = self._owner.pgconn

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Every call that can wait for the server is made within this."""
        with self.link:
            try:
                yield
            except psycopg.OperationalError as error:
                raise explain(self.link.peer, None, error) from None

    def checked(self, result: PGresult | None) -> PGresult:
        if result is None or result.status == ExecStatus.FATAL_ERROR:
            raise self._error(result)
        return result

    def _error(self, result: PGresult | None) -> TransferError:
        if not (state := error_field(result, DiagnosticField.SQLSTATE)):
            # Only libpq has what a server or a pooler said before it hung up.
            return explain(self.link.peer, None, self.pgconn.get_error_message())
        schema = error_field(result, DiagnosticField.SCHEMA_NAME)
        if state == _UNIQUE_VIOLATION and schema == "pg_catalog":
            # Two sessions that create objects at once can pick the same generated name.
            state = _SERIALIZATION_FAILURE
        return explain(self.link.peer, state, *(error_field(result, field) for field in _WORDS))

    def is_ready(self, seconds: float | None, events: int = EVENT_READ) -> bool:
        """Waits for the socket. With None for `seconds`, only the watchdog cuts that short."""
        with DefaultSelector() as selector:
            selector.register(self.pgconn.socket, events)
            return bool(selector.select(seconds))

    def receive(self, events: int = EVENT_READ) -> None:
        self.is_ready(None, events)
        self.pgconn.consume_input()

    def flush(self) -> None:
        while self.pgconn.flush():
            # The server may be waiting to send notices before it reads more.
            self.receive(EVENT_READ | EVENT_WRITE)

    def next_result(self) -> PGresult | None:
        while self.pgconn.is_busy():
            self.receive()
        return self.pgconn.get_result()

    def close(self) -> None:
        with closing(self.link), self.link.turn:
            self._owner.close()


def error_field(result: PGresult | None, field: DiagnosticField) -> str:
    found = result.error_field(field) if result else None
    return (found or b"").decode(errors="replace")
