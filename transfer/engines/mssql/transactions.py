"""The transactions that hold a view's tables at one moment.

A snapshot transaction cannot read a memory-optimized table, so those get a connection of their own.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext

from transfer.engines.mssql import catalog
from transfer.engines.mssql.driver.connection import Connection
from transfer.engines.mssql.quoting import qualified
from transfer.engines.mssql.relations import Relation
from transfer.errors import SnapshotLost, TransferError, in_table
from transfer.model.plan import Locking
from transfer.model.tables import TableName

# Not UPDLOCK: it lets inserts through, and escalates to a lock that shuts readers out.
_HINTS = {Locking.SNAPSHOT: "", Locking.UPDATE_LOCK: "TABLOCK, HOLDLOCK", Locking.NO_LOCK: "NOLOCK"}
# Writers queue behind a lock that is waited for, so each wait is short.
_LOCK_WAIT_MILLISECONDS = 500
_PAUSE_SECONDS = 0.5


class Transactions:
    def __init__(self, connection: Connection, locking: Locking) -> None:
        self._locking, self.connections = locking, [connection]
        self._in_memory: set[TableName] = set()
        self._storage: dict[TableName, set[int]] = {}

    def begin(self, names: Sequence[TableName]) -> None:
        main, is_snapshot = self.connections[0], self._locking is Locking.SNAPSHOT
        self._in_memory = catalog.in_memory_tables(main).intersection(names)
        on_disk = [name for name in names if name not in self._in_memory]
        if self._in_memory:
            self.connections.append(Connection(main.server))
        if is_snapshot:
            main.execute("SET TRANSACTION ISOLATION LEVEL SNAPSHOT")
        for connection in self.connections:
            connection.execute("BEGIN TRANSACTION")
        # While the tables on disk stand still, their snapshot is of the same moment as the other.
        both = is_snapshot and on_disk and self._in_memory
        with _writers_blocked(main, on_disk) if both else nullcontext():
            for name in (*on_disk, *sorted(self._in_memory)):
                with in_table(str(name)):
                    self.touch(name)
        self._storage = catalog.storage(main) if is_snapshot else {}

    def way(self, name: TableName) -> tuple[Connection, str]:
        """The connection that reads a table, and its hints."""
        if name in self._in_memory:
            return self.connections[1], "SNAPSHOT"
        return self.connections[0], _HINTS[self._locking]

    def touch(self, name: TableName) -> None:
        """Takes the lock or fixes the snapshot, or fails if DDL has run since."""
        _touch(*self.way(name), name)

    def check_same(self, relation: Relation) -> None:
        """Names and storage have no versions, and not every change to them ends a snapshot."""
        name = relation.table.name
        number, storage = catalog.whereabouts(self.way(name)[0], name)
        if number != relation.id or storage != self._storage.get(name, storage):
            raise SnapshotLost(f"The source's table {name} was replaced while it was being read.")

    def holds(self) -> bool:
        try:
            return all(each.execute("SELECT @@TRANCOUNT") == [(1,)] for each in self.connections)
        except TransferError:
            return False

    def close(self) -> None:
        for connection in self.connections:
            connection.close()


def _touch(connection: Connection, hints: str, name: TableName) -> None:
    hinted = f" WITH ({hints})" if hints else ""
    # TOP (0) might never touch the table.
    connection.execute(f"SELECT TOP (1) 1 FROM {qualified(name)}{hinted}")


@contextmanager
def _writers_blocked(beside: Connection, names: Sequence[TableName]) -> Iterator[None]:
    options = beside.server.options
    deadline = time.monotonic() + options.lock_timeout
    with closing(Connection(beside.server)) as gate:
        gate.execute(f"SET DEADLOCK_PRIORITY LOW; SET LOCK_TIMEOUT {_LOCK_WAIT_MILLISECONDS}")
        while True:
            try:
                gate.execute("BEGIN TRANSACTION")
                for name in names:
                    _touch(gate, _HINTS[Locking.UPDATE_LOCK], name)
                break
            except SnapshotLost:
                if time.monotonic() > deadline:
                    raise
            if gate.execute("SELECT @@TRANCOUNT") != [(0,)]:
                gate.execute("ROLLBACK TRANSACTION")
            options.checkpoint()
            time.sleep(_PAUSE_SECONDS)
        yield
        # This fails if the locks were lost with their connection.
        gate.execute("COMMIT TRANSACTION")
