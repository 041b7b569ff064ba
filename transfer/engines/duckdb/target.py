"""DuckDB as a target. Its file lock keeps a second runner out; workers are threads of the first."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from threading import Lock

import duckdb

from transfer.arrow import duckdb as local_duckdb
from transfer.engines.contracts.base import Options, RunsScripts
from transfer.engines.contracts.target import Target
from transfer.engines.duckdb import backlog, scrubbing
from transfer.engines.duckdb.database import Connection
from transfer.engines.duckdb.session import DuckdbSession
from transfer.engines.sql.dialect import quote
from transfer.errors import Failed
from transfer.job.urls import Endpoint


class DuckdbTarget(Target, RunsScripts):
    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        self._path, self._role, self._options = endpoint.path, endpoint.role, options
        self._wide_rows_lock, self._opening = Lock(), Lock()
        self._sessions: list[DuckdbSession] = []

    def connect(self, run: str, write: bool) -> DuckdbSession:
        if not self._path.parent.is_dir():
            raise Failed(f"The target's folder {self._path.parent} does not exist.")
        if not write and not self._path.exists():
            # It is named as the file would be, so that `plan` shows the real statements.
            nothing, name = local_duckdb.open_database(), quote(self._path.stem)
            with suppress(duckdb.Error):
                nothing.execute(f"ATTACH ':memory:' AS {name}; USE {name}")
            return DuckdbSession(self._path, Connection(nothing, "the target"), Lock(), None)
        with self._opening:
            self._sessions = [session for session in self._sessions if not session.closed]
            if not self._sessions:
                self._recover()
            connection = self._open(write, len(self._sessions) + 1)
            if write and not self._sessions:
                connection = self._scrubbed(connection)
            scrubbed = self._scrubbed if self._options.hides else None
            session = DuckdbSession(self._path, connection, self._wide_rows_lock, scrubbed)
            self._sessions.append(session)
            return session

    def _open(self, write: bool, users: int) -> Connection:
        return Connection.open(self._role, self._path, write, self._options, users)

    def _recover(self) -> None:
        """A reader does this too, since a commit that has a backlog is not whole without it."""
        if self._path.exists() and backlog.folder_of(self._path).exists():
            with closing(self._open(True, 1)) as connection:
                backlog.recover(connection, self._path)

    def _scrubbed(self, connection: Connection) -> Connection:
        """Give back the file's only connection, or a new one if the file had to be replaced."""
        if not (self._options.hides and scrubbing.is_due(connection)):
            return connection
        scrubbing.scrub(connection, self._path)
        return self._open(True, 1)

    @contextmanager
    def console(self) -> Iterator[Callable[[str], None]]:
        connection = self._open(True, 1)

        def run(text: str) -> None:
            connection.memory.lift()
            connection.execute("RESET threads")
            connection.execute(text)
            with local_duckdb.translate_errors(connection.what):
                connection.database.commit()

        with closing(connection):
            yield run

    def evict(self, run: str) -> None:
        """Whoever can open the file is its only writer."""
