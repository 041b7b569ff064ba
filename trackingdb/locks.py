"""One lock per job, which dies with its holder: so a crash shows at once, with no heartbeat."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from sqlalchemy import Engine, text
from sqlalchemy.exc import OperationalError

from trackingdb.database import explained

# Long enough to outlast a `status` that is only looking.
_PATIENCE_SECONDS = 1


def job_lock(engine: Engine, job: str, shared: bool) -> AbstractContextManager[bool]:
    """Yields whether the lock was had. Runners take it exclusively; those who only look share it."""
    digest = hashlib.sha256(job.encode()).digest()[:8]
    if engine.name == "sqlite":
        return _file_lock(engine, digest.hex(), shared)
    return _advisory_lock(engine, int.from_bytes(digest, signed=True), shared)


@contextmanager
def _file_lock(engine: Engine, key: str, shared: bool) -> Iterator[bool]:
    # An empty SQLite file is a portable reader-writer lock with a time-out.
    folder = Path(f"{engine.url.database}-locks")
    folder.mkdir(exist_ok=True)
    with explained(engine.url):
        lock = sqlite3.connect(
            folder / key, timeout=0 if shared else _PATIENCE_SECONDS, check_same_thread=False
        )
    with closing(lock):
        with explained(engine.url):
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
    with explained(engine.url):
        connection = engine.connect().execution_options(isolation_level="AUTOCOMMIT")
    try:
        with explained(engine.url):
            connection.execute(text("SET idle_session_timeout = 0"))
            # The lock of a machine that lost power must not outlive it by the usual two hours.
            connection.execute(text("SET tcp_keepalives_idle = 15"))
            connection.execute(text("SET tcp_keepalives_interval = 5"))
            connection.execute(
                text(f"SET lock_timeout = {1 if shared else _PATIENCE_SECONDS * 1000}")
            )
            try:
                function = "pg_advisory_lock_shared" if shared else "pg_advisory_lock"
                connection.execute(text(f"SELECT {function}(:key)"), {"key": key})
                held = True
            except OperationalError as error:
                if getattr(error.orig, "pgcode", None) != "55P03":
                    raise
                held = False
        yield held
    finally:
        # Closed for real, not returned to the pool with the lock still on it.
        connection.invalidate()
        connection.close()
