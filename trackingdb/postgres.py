"""Connections to a tracking database in PostgreSQL, on which no wait is without an end.

Its statements are few and small, so each has a thread that watches it.
"""

import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from threading import Event, Thread
from typing import Any

import psycopg2
from psycopg2 import extensions
from sqlalchemy import URL

from trackingdb.timeouts import silence_seconds, to_connect

# The drivers' libpq may be older than 18, which added these. It speaks protocol 3.0, which is within
# any maximum, and a server that asks for one of these logins is told that we cannot give it.
NEWER_OPTIONS = (
    *("min_protocol_version", "max_protocol_version", "sslkeylogfile"),
    *("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"),
    *("scram_client_key", "scram_server_key"),
)
_STARTED = "extract(epoch FROM pg_postmaster_start_time())"
_WHO = f"""
    SELECT pg_backend_pid(), format(
        'pid = %s AND extract(epoch FROM backend_start) <= %s AND {_STARTED} = %s',
        pg_backend_pid(), extract(epoch FROM now()), {_STARTED})"""

# By connection string: sessions that went silent, and may still hold a job's lock or its rows.
_orphans: set[tuple[str, str]] = set()


def trust_system_roots() -> None:
    """The drivers bring their own OpenSSL, which looks for `sslrootcert=system` where it was built."""
    paths = ssl.get_default_verify_paths()
    for variable, path in (("SSL_CERT_FILE", paths.cafile), ("SSL_CERT_DIR", paths.capath)):
        if path:
            os.environ.setdefault(variable, path)


def connect_arguments(url: URL, schema: str) -> dict[str, Any]:
    trust_system_roots()
    silence = silence_seconds()
    return {
        "options": f"-c search_path={schema}",
        "connect_timeout": url.query.get("connect_timeout", to_connect(silence)),
        # A pool tries a dead connection and then a new one, and both must fit in the time.
        "connection_factory": partial(_Connection, seconds=silence / 2),
    }


class _Cursor(extensions.cursor):
    def execute(self, query: Any, vars: Any = None) -> None:
        assert isinstance(self.connection, _Connection)
        with self.connection.watched():
            super().execute(query, vars)

    def executemany(self, query: Any, vars_list: Any) -> None:
        for each in vars_list:
            self.execute(query, each)


class _Connection(extensions.connection):
    def __init__(self, dsn: str, seconds: float, asking: bool = False) -> None:
        super().__init__(dsn)
        self._dsn, self._seconds, self._session = dsn, seconds, ""
        self.cursor_factory, self.autocommit = _Cursor, True
        [(process, session)] = self._rows(_WHO)
        self.pooled = process != self.info.backend_pid
        """A pooler gives its client a made-up ID, and the session may soon be someone else's."""
        self._session = "" if self.pooled or asking else session
        for orphan in [each for each in _orphans.copy() if each[0] == dsn]:
            self._rows(
                f"SELECT pg_terminate_backend(pid, 2000) FROM pg_stat_activity WHERE {orphan[1]}"
            )
            _orphans.discard(orphan)
        self.autocommit = False

    def _rows(self, query: str) -> list[tuple[Any, ...]]:
        with self.cursor() as cursor:
            cursor.execute(query)
            return cursor.fetchall()

    def commit(self) -> None:
        with self.watched():
            super().commit()

    def rollback(self) -> None:
        with self.watched():
            super().rollback()

    @contextmanager
    def watched(self) -> Iterator[None]:
        done = Event()
        # A duplicate, since the driver may close its own and the number be used again.
        own = socket.socket(fileno=socket.dup(self.fileno()))

        def watch() -> None:
            with own, suppress(OSError):
                while not done.wait(self._seconds):
                    if not self._is_served() and not done.is_set():
                        own.shutdown(socket.SHUT_RDWR)
                        return

        Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _is_served(self) -> bool:
        """If it is not at work, the session is ended: now, or when the server can be reached."""
        if not self._session:
            return False
        ours = f"FROM pg_stat_activity WHERE {self._session}"
        with (
            suppress(psycopg2.Error),
            closing(_Connection(self._dsn, self._seconds / 4, asking=True)) as other,
        ):
            if other._rows(f"SELECT pid {ours} AND wait_event_type IS DISTINCT FROM 'Client'"):
                return True
            other._rows(f"SELECT pg_terminate_backend(pid, 2000) {ours}")
            return False
        _orphans.add((self._dsn, self._session))
        return False
