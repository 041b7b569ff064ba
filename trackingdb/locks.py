"""One lock per job. It dies with its process, so a crash shows at once, with no heartbeat."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import Engine, text
from sqlalchemy.exc import DBAPIError, OperationalError

from trackingdb.errors import translate_errors

# This outlasts a `status` that is only checking the lock.
_WAIT_SECONDS = 1
# With the keepalives, the lock of a machine that lost power does not outlive it by two hours.
_SET_UP = """
    SELECT count(set_config(name, value, :local)) FROM (VALUES
        ('idle_session_timeout', '0'), ('idle_in_transaction_session_timeout', '0'),
        ('transaction_timeout', '0'), ('tcp_keepalives_idle', '15'), ('tcp_keepalives_interval', '5'),
        ('lock_timeout', :wait)) s (name, value)
    WHERE current_setting(name, true) IS NOT NULL"""


def job_lock(engine: Engine, job: str, shared: bool) -> AbstractContextManager[bool]:
    """Yields whether the lock was taken. A runner takes it exclusively, and a check shares it."""
    digest = hashlib.sha256(job.encode()).digest()[:8]
    if engine.name == "sqlite":
        return _file_lock(engine, digest.hex(), shared)
    return _advisory_lock(engine, int.from_bytes(digest, signed=True), shared)


@contextmanager
def _file_lock(engine: Engine, key: str, shared: bool) -> Iterator[bool]:
    # An empty SQLite file is a portable reader-writer lock with a time-out.
    folder = Path(f"{engine.url.database}-locks")
    folder.mkdir(exist_ok=True)
    with translate_errors(engine.url):
        lock = sqlite3.connect(
            folder / key, timeout=0 if shared else _WAIT_SECONDS, check_same_thread=False
        )
    with closing(lock):
        with translate_errors(engine.url):
            try:
                lock.execute("PRAGMA journal_mode = OFF")
                lock.execute("BEGIN" if shared else "BEGIN EXCLUSIVE")
                lock.execute("SELECT count(*) FROM sqlite_master").fetchall()
                held = True
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                held = False
        yield held


@contextmanager
def _advisory_lock(engine: Engine, key: int, shared: bool) -> Iterator[bool]:
    wait = 1 if shared else _WAIT_SECONDS * 1000
    with translate_errors(engine.url):
        connection = engine.connect().execution_options(isolation_level="AUTOCOMMIT")
    try:
        with translate_errors(engine.url):
            # A pooler may give each transaction another session, so there the lock is a transaction's.
            pooled = connection.connection.pooled
            if pooled:
                connection.execute(text("BEGIN ISOLATION LEVEL READ COMMITTED"))
            connection.execute(text(_SET_UP), {"wait": str(wait), "local": pooled})
            function = "pg_advisory_xact_lock" if pooled else "pg_advisory_lock"
            if shared:
                function += "_shared"
            try:
                connection.execute(text(f"SELECT {function}(:key)"), {"key": key})
                held = True
            except OperationalError as error:
                if getattr(error.orig, "sqlstate", None) != "55P03":
                    raise
                held = False
        try:
            yield held
        finally:
            # The unlock is explicit, since a disconnect that is lost would leave the lock held.
            with suppress(DBAPIError):
                unlock = "ROLLBACK" if pooled else "SELECT pg_advisory_unlock_all()"
                connection.execute(text(unlock))
    finally:
        # The connection must not return to the pool with the lock still on it.
        connection.invalidate()
        connection.close()
