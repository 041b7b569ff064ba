"""Connections through either driver, set up alike, with their errors put in the product's terms."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import count
from typing import Any

import psycopg2
import pyarrow as pa
from psycopg2 import extensions

from transfer.arrow import undecodable
from transfer.engines.contracts.base import Options
from transfer.engines.errors import ConnectionLost, TooManyConnections, lock_timed_out
from transfer.engines.links.watchdog import Link
from transfer.engines.postgres.address import dsn_of
from transfer.engines.postgres.literals import adapted
from transfer.engines.postgres.literals import array_literal as array_literal
from transfer.engines.postgres.literals import literal as literal
from transfer.engines.postgres.settings import WHO, Settings
from transfer.errors import (
    DdlRejected,
    Failed,
    LoginFailed,
    TransferError,
    Transient,
)
from transfer.job.urls import Endpoint

OLDEST_SERVER = 14

_OFTEN = 8
_TRANSIENT_STATES = ("08", "40", "57P", "53300")
_READ_ONLY, _NOT_IN_A_TRANSACTION = "25006", "25001"
# An object that is missing or not allowed, a limit, or rows that break a foreign key or a check.
_DECLINED_STATES = ("42", "54", "0A", "3F", "55000", "23503", "23514")
# libpq gives no code with a failure to connect.
_FATAL_AT_CONNECT = re.compile(r"does not exist|pg_hba|permission denied|not permitted|invalid")
_CROWDED = re.compile(r"too many (connections|clients)|connection slots|no more connections")
_UNCHECKED = "SET LOCAL client_encoding = 'SQL_ASCII'; "
_OTHERS = "FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND "

# Two clones of one cluster share its identifier; only the start time tells them apart.
IDENTITY = """
    SELECT concat_ws('/', (SELECT system_identifier FROM pg_control_system()), oid),
           extract(epoch FROM pg_postmaster_start_time())::text
    FROM pg_database WHERE datname = current_database()"""


class Server:
    """How to reach one database."""

    def __init__(self, endpoint: Endpoint, options: Options, tag: str = "transfer") -> None:
        self.role, self.options = endpoint.role, options
        self.address = dsn_of(endpoint)
        self.dsn = f"{self.address} application_name='{tag}'"
        self.pooled: bool | None = None
        """Whether a pooler stands before it, once a connection has shown that."""
        self.encoding = "UTF8"
        """The database's, likewise."""

    @property
    def any_bytes(self) -> bool:
        """Whether its text may be in any encoding or none."""
        return self.encoding == "SQL_ASCII"

    def probe(self) -> "Connection":
        return Connection(self, probing=True)

    def broke_off(self, why: str) -> Transient:
        return ConnectionLost(f"The {self.role} broke off: {why}.")

    def explain(self, state: str | None, *parts: object) -> TransferError:
        """A `state` of None means that the server never answered. `parts` are its own words."""
        message = "; ".join(one_line(part) for part in parts if part)
        if state == "55P03":
            return lock_timed_out(self.role, self.options)
        # pgbouncer has one code for all that it says.
        if "statement pooling mode" in message:
            remedy = (
                "Set its pool_mode to transaction or session, or give the server's own address."
            )
            return Failed(f"The {self.role}'s pooler allows no transactions.", remedy)
        if state is None or state.startswith(_TRANSIENT_STATES):
            return ConnectionLost(f"The {self.role} broke off", said=message)
        if state == _READ_ONLY:
            # As a primary is that has just been demoted. A new connection may find its successor.
            return Transient(f"The {self.role} is read-only", said=message)
        if state == "53200" and "shared memory" in message:
            remedy = (
                "Raise its max_locks_per_transaction, or share the tables between several jobs."
            )
            return Failed(f"The {self.role} cannot lock so many tables", remedy, message)
        if state == "53100":
            return Failed(f"The {self.role}'s disk is full", "Make room, then resume.", message)
        kind = DdlRejected if state.startswith(_DECLINED_STATES) else Failed
        return kind(f"The {self.role} reports error {state}", said=message)

    def connected(self, connect: Callable[[str], Any], failure: type[Exception]) -> Any:
        try:
            return connect(self.dsn)
        except failure as error:
            raise self.explain_connect(error) from None

    def explain_connect(self, error: Exception) -> TransferError:
        message = one_line(error)
        if "password authentication" in message or "no password supplied" in message:
            return LoginFailed(self.role, message.rpartition("failed: ")[2])
        if "unsupported startup parameter: replication" in message:
            remedy = "Give the server's own address in the URL."
            return Failed(f"The {self.role}'s pooler does not pass replication on.", remedy)
        if _CROWDED.search(message):
            return TooManyConnections(f"Cannot connect to the {self.role}: {message}")
        kind = Failed if _FATAL_AT_CONNECT.search(message) else Transient
        return kind(f"Cannot connect to the {self.role}: {message}")


class _PooledCursor(extensions.cursor):
    around: Any

    def execute(self, query: Any, vars: Any = None) -> None:
        sql = self.mogrify(query, vars).decode()
        try:
            super().execute(self.around(sql))
        except psycopg2.Error as error:
            idle = self.connection.info.transaction_status == extensions.TRANSACTION_STATUS_IDLE
            if error.pgcode != _NOT_IN_A_TRANSACTION or not idle:
                raise
            # Such as a script's VACUUM, which has to be sent by itself.
            super().execute(sql)


class Connection:
    """A psycopg2 connection whose transactions are begun and ended by hand."""

    def __init__(self, server: Server, probing: bool = False) -> None:
        self.server, self._asked, self.link = server, Counter[str](), Link(server, probing)
        self._connection: extensions.connection = self.link.connect(
            lambda: server.connected(psycopg2.connect, psycopg2.Error)
        )
        try:
            self.link.tap(self._connection.fileno())
            self._set_up(probing)
        except BaseException:
            self.close()
            raise

    def _set_up(self, probing: bool) -> None:
        server, info = self.server, self._connection.info
        if info.server_version < OLDEST_SERVER * 10_000:
            raise Failed(f"The {server.role} is older than PostgreSQL {OLDEST_SERVER}.")
        self._connection.autocommit = True
        self._settings = settings = Settings(info.server_version, server.options.lock_timeout)
        [(applied, *who)] = self.execute(
            f"SELECT ({settings.for_session(info.backend_pid)}), {WHO}"
        )
        if info.parameter_status("standard_conforming_strings") != "on":
            # A query is parsed before its own SET has run. Poolers keep this one for each client.
            self.execute("SET standard_conforming_strings = on")
        server.encoding = info.parameter_status("server_encoding") or "UTF8"
        server.pooled = settings.pooled = not applied
        self.link.established(None if probing else settings.session(*who), self)
        # A killed runner's index build then ends too. Servers on Windows refuse the setting.
        with suppress(Failed):
            self.set("client_connection_check_interval", "1s")

    def set(self, name: str, value: str) -> None:
        """For as long as the connection lasts. A plain SET would stay behind in a pooler."""
        local = str(self._settings.pooled)
        self.execute(f"SELECT set_config('{name}', {literal(value)}, {local})")
        self._settings.values[name] = value

    def copying(self, statement: str) -> str:
        """A COPY as it must be sent. Where text is any bytes, they pass as they are."""
        return self._around(_UNCHECKED + statement if self.server.any_bytes else statement)

    def _around(self, sql: str) -> str:
        return self._settings.around(sql, self._status == extensions.TRANSACTION_STATUS_IDLE)

    @property
    def _status(self) -> int:
        return self._connection.info.transaction_status

    @property
    def handle(self) -> int:
        """libpq's own pointer to it."""
        if not (pointer := self._connection.pgconn_ptr):
            raise self.server.broke_off("the connection is closed")
        return pointer

    @contextmanager
    def cursor(self) -> Iterator[Any]:
        with self.link:
            try:
                with self._cursor() as cursor:
                    yield cursor
            except psycopg2.Error as error:
                said = error.diag
                # Two sessions that create objects at once can pick the same generated name.
                clash = error.pgcode == "23505" and said.schema_name == "pg_catalog"
                # With no code, only libpq has what a server or a pooler said before it hung up.
                last = None if error.pgcode else self._connection.info.error_message
                parts = said.message_primary or last or error, said.message_detail, said.context
                raise self.server.explain("40001" if clash else error.pgcode, *parts) from None

    def _cursor(self) -> extensions.cursor:
        if not self._settings.pooled:
            return self._connection.cursor()
        cursor = self._connection.cursor(cursor_factory=_PooledCursor)
        cursor.around = self._around
        return cursor

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self.cursor() as cursor:
            cursor.execute(
                sql.replace("?", "%s") if parameters else sql, adapted(parameters) or None
            )
            rows: list[tuple[Any, ...]] = cursor.fetchall() if cursor.description else []
        return rows

    def keys(self, sql: str) -> list[tuple[Any, ...]]:
        """Rows whose text is the user's, and is fit to be given back to `literal`."""
        if not self.server.any_bytes:
            return self.execute(sql)
        with self.cursor() as cursor:
            extensions.register_type(extensions.BYTES, cursor)
            cursor.execute(_UNCHECKED + sql)
            rows = cursor.fetchall()
            cursor.execute("SELECT set_config('client_encoding', 'UTF8', true)")
        return [tuple(map(_as_text, row)) for row in rows]

    def ask(self, sql: str, parameters: Sequence[object]) -> list[tuple[Any, ...]]:
        """For a catalog query that is made once a table, and takes longer to plan than to run."""
        self._asked[sql] += 1
        if self._asked[sql] < _OFTEN or self._settings.pooled:
            return self.execute(sql, parameters)
        name = f"q{list(self._asked).index(sql)}"
        if self._asked[sql] == _OFTEN:
            numbers = count(1)
            text = re.sub(r"\?", lambda _: f"${next(numbers)}", sql).replace("%%", "%")
            self.execute(f"SET plan_cache_mode = force_generic_plan; PREPARE {name} AS {text}")
        return self.execute(f"EXECUTE {name} ({', '.join('?' * len(parameters))})", parameters)

    @property
    def free(self) -> bool:
        between = extensions.TRANSACTION_STATUS_IDLE, extensions.TRANSACTION_STATUS_INTRANS
        return not self._connection.closed and self._status in between

    def works_for(self, session: str) -> bool:
        busy = "wait_event_type IS DISTINCT FROM 'Client'"
        return bool(self._about_others(f"SELECT pid {_OTHERS}{session} AND {busy}"))

    def end(self, session: str) -> None:
        with suppress(Failed):
            self._about_others(f"SELECT pg_terminate_backend(pid, 2000) {_OTHERS}{session}")

    def _about_others(self, query: str) -> list[tuple[Any, ...]]:
        if self._status == extensions.TRANSACTION_STATUS_IDLE:
            # A role that the login takes on by default may not see the login's own sessions.
            return self.execute(f"SET LOCAL ROLE NONE; {query}")
        return self.execute(f"SELECT pg_stat_clear_snapshot(); {query}")

    def close(self) -> None:
        with closing(self.link), self.link.turn:
            self._connection.close()


def _as_text(value: object) -> object:
    return undecodable.as_text(pa.array([value]))[0].as_py() if isinstance(value, bytes) else value


def one_line(text: object) -> str:
    return " ".join(str(text).split())
