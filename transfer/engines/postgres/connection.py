"""Connections through either driver, set up alike, with their errors put in the product's terms."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import psycopg2
from psycopg2.extensions import make_dsn

from transfer.engines.protocols import Options
from transfer.errors import (
    BadUsage,
    Blocked,
    Declined,
    Failed,
    LoginFailed,
    TransferError,
    Transient,
    ViewLost,
)
from transfer.job.urls import Endpoint

OLDEST_SERVER = 14

# Text forms must not depend on the server's or the role's settings, nor must a copy be cut short.
_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "array_nulls": "on",
    "xmloption": "content",
    "row_security": "off",
    "jit": "off",
    "standard_conforming_strings": "on",
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
}
_OFTEN = 8
_TRANSIENT_STATES = ("08", "40", "57P", "53300")
# An object that is missing or not allowed, a limit, or rows that break a foreign key or a check.
_DECLINED_STATES = ("42", "54", "0A", "3F", "55000", "23503", "23514")
_FATAL_AT_CONNECT = re.compile(r"does not exist|pg_hba|permission denied|not permitted|invalid")

# Two clones of one cluster share its identifier; only the start time tells them apart.
IDENTITY = """
    SELECT concat_ws('/', (SELECT system_identifier FROM pg_control_system()), oid),
           extract(epoch FROM pg_postmaster_start_time())::text
    FROM pg_database WHERE datname = current_database()"""


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def array_literal(texts: list[str]) -> str:
    joined = "\0".join(texts).replace("\\", "\\\\").replace('"', '\\"').replace("\0", '","')
    return literal(f'{{"{joined}"}}' if texts else "{}")


class Server:
    """How to reach one database."""

    def __init__(self, endpoint: Endpoint, options: Options, tag: str = "transfer") -> None:
        self.role, self.options, url = endpoint.role, options, endpoint.url
        parameters: dict[str, Any] = {"keepalives_idle": 30, "keepalives_interval": 10}
        if "PGCONNECT_TIMEOUT" not in os.environ:
            parameters["connect_timeout"] = 15
        parameters |= {"host": url.host, "port": url.port, "dbname": url.database}
        parameters |= {"user": url.username, "password": url.password}
        parameters |= {key: ",".join(values) for key, values in url.normalized_query.items()}
        parameters |= {"application_name": tag, "client_encoding": "UTF8"}
        try:
            self.dsn: str = make_dsn(**parameters)
        except psycopg2.ProgrammingError as error:
            raise BadUsage(f"The {self.role} URL is wrong: {one_line(error)}.") from None

    @property
    def set_up(self) -> str:
        settings = _SETTINGS | {"lock_timeout": f"{self.options.lock_timeout}s"}
        values = ", ".join(f"('{name}', '{value}')" for name, value in settings.items())
        return (
            f"SELECT count(set_config(name, value, false)) FROM (VALUES {values}) s (name, value)"
            " WHERE current_setting(name, true) IS NOT NULL"
        )

    def explain(self, state: str | None, message: str) -> TransferError:
        """A `state` of None means that the server never answered."""
        if state == "55P03":
            waited = f"Waited {self.options.lock_timeout} s for a lock in the {self.role}."
            remedy = "Try again when the other transaction has ended, or raise --lock-timeout."
            return (ViewLost if self.role == "source" else Blocked)(waited, remedy)
        if state is None or state.startswith(_TRANSIENT_STATES):
            return Transient(f"The {self.role} broke off", said=message)
        if state == "53200" and "shared memory" in message:
            remedy = (
                "Raise its max_locks_per_transaction, or share the tables between several jobs."
            )
            return Failed(f"The {self.role} cannot lock so many tables: {message}", remedy)
        if state == "53100":
            return Failed(f"The {self.role}'s disk is full", "Make room, then resume.", message)
        kind = Declined if state.startswith(_DECLINED_STATES) else Failed
        return kind(f"The {self.role} reports error {state}", said=message)

    def explain_connect(self, error: Exception) -> TransferError:
        message = one_line(error)
        if "password authentication" in message or "no password supplied" in message:
            return LoginFailed(self.role, message.rpartition("failed: ")[2])
        kind = Failed if _FATAL_AT_CONNECT.search(message) else Transient
        return kind(f"Cannot connect to the {self.role}: {message}")


class Connection:
    """A psycopg2 connection whose transactions are begun and ended by hand."""

    def __init__(self, server: Server) -> None:
        self.server, self._asked = server, Counter[str]()
        try:
            self._connection = psycopg2.connect(server.dsn)
        except psycopg2.Error as error:
            raise server.explain_connect(error) from None
        if self._connection.server_version < OLDEST_SERVER * 10_000:
            self.close()
            raise Failed(f"The {server.role} is older than PostgreSQL {OLDEST_SERVER}.")
        self._connection.autocommit = True
        self.execute(server.set_up)
        # A killed runner's index build then ends too. Servers on Windows refuse the setting.
        with suppress(Failed):
            self.execute("SET client_connection_check_interval = '1s'")

    @property
    def handle(self) -> int:
        """libpq's own pointer to it."""
        if not (pointer := self._connection.pgconn_ptr):
            raise self.server.explain(None, "the connection is closed")
        return pointer

    @contextmanager
    def cursor(self) -> Iterator[Any]:
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except psycopg2.Error as error:
            diagnosis = error.diag
            parts = [
                diagnosis.message_primary or error,
                diagnosis.message_detail,
                diagnosis.context,
            ]
            message = "; ".join(one_line(part) for part in parts if part)
            # Two sessions that create objects at once can pick the same generated name.
            clash = error.pgcode == "23505" and diagnosis.schema_name == "pg_catalog"
            raise self.server.explain("40001" if clash else error.pgcode, message) from None

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self.cursor() as cursor:
            cursor.execute(sql.replace("?", "%s") if parameters else sql, parameters or None)
            rows: list[tuple[Any, ...]] = cursor.fetchall() if cursor.description else []
        return rows

    def ask(self, sql: str, parameters: Sequence[object]) -> list[tuple[Any, ...]]:
        """For a catalog query that is made once a table, and takes longer to plan than to run."""
        self._asked[sql] += 1
        if self._asked[sql] < _OFTEN:
            return self.execute(sql, parameters)
        name = f"q{list(self._asked).index(sql)}"
        if self._asked[sql] == _OFTEN:
            numbers = count(1)
            text = re.sub(r"\?", lambda _: f"${next(numbers)}", sql).replace("%%", "%")
            self.execute(f"SET plan_cache_mode = force_generic_plan; PREPARE {name} AS {text}")
        return self.execute(f"EXECUTE {name} ({', '.join('?' * len(parameters))})", parameters)

    def close(self) -> None:
        self._connection.close()


def one_line(text: object) -> str:
    return " ".join(str(text).split())
