"""The tables at one moment. A snapshot cannot be shared, so one connection feeds every worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from uuid import uuid4

import pyarrow as pa

from transfer.engines.changes import Keys
from transfer.engines.mssql import catalog, chunks, keyed, marks, reading, structure, types
from transfer.engines.mssql.connection import Connection, quote
from transfer.engines.one_reader import OneReader
from transfer.engines.protocols import Batches, Choose
from transfer.errors import BadUsage, Failed, TransferError, ViewLost
from transfer.model.plan import Locking
from transfer.model.structure import Structure
from transfer.model.tables import Size, Span, Split, Table, TableName
from transfer.safety.evidence import SourceEvidence, TableEvidence

# Not UPDLOCK: it lets inserts through, and escalates to a lock that shuts readers out.
_HINTS = {Locking.SNAPSHOT: "", Locking.UPDATE_LOCK: "TABLOCK, HOLDLOCK", Locking.NO_LOCK: "NOLOCK"}

_CHOICES = """Choose one:
  ALTER DATABASE {database} SET ALLOW_SNAPSHOT_ISOLATION ON;
      Blocks no one. From then on, updates keep old row versions in tempdb and add 14 bytes to a row.
  --locking update-lock
      Changes no setting. Writers to the job's tables wait until the rows have been read.
  --locking no-lock
      Blocks no one. Rows may be missed, repeated or uncommitted, and the run cannot be resumed."""


class MssqlView:
    def __init__(self, connection: Connection, choose: Choose, locking: Locking) -> None:
        self._connection, self._hints, self._lost = connection, _HINTS[locking], False
        self._reader = OneReader(self._read)
        self.database = database = catalog.database(connection)
        if locking is Locking.SNAPSHOT and not database.allows_snapshots:
            raise BadUsage(
                f"The source database {database.name} does not allow snapshots.",
                _CHOICES.format(database=quote(database.name)),
            )
        identity = catalog.identity(connection, database)
        views = catalog.view_names(connection, database)
        names = choose([*catalog.table_names(connection, database), *views])
        others = structure.other_objects(connection, database, set(names))
        # Before a snapshot, so that a write which it misses moves them afterwards.
        updates = catalog.last_updates(connection)
        # Likewise: afterwards, it could have passed a transaction that the snapshot cannot see.
        self._open_stamp = marks.lowest_open_stamp(connection)

        if locking is Locking.SNAPSHOT:
            connection.execute("SET TRANSACTION ISOLATION LEVEL SNAPSHOT")
        connection.execute("BEGIN TRANSACTION")
        for name in names:
            self.touch(name)
        if locking is Locking.UPDATE_LOCK and updates is not None:
            updates = catalog.last_updates(connection)
        self.relations = {name: self._relation(name) for name in names}
        self._check_nothing_is_hidden()

        tables = tuple(
            TableEvidence.of(r.table, updated=self._updated(updates, r))
            for r in self.relations.values()
        )
        self.place = database.place
        self.evidence = SourceEvidence(
            uuid4().hex, identity, tables, started=database.started, left_behind=others
        )

    def touch(self, name: TableName) -> None:
        """Takes the lock or fixes the snapshot, or fails if DDL has run since."""
        hinted = f" WITH ({self._hints})" if self._hints else ""
        # TOP (0) might never touch the table.
        self._connection.execute(f"SELECT TOP (1) 1 FROM {catalog.qualified(name)}{hinted}")

    def _relation(self, name: TableName) -> catalog.Relation:
        if relation := catalog.relation(self._connection, name):
            return relation
        raise ViewLost(f"The source's table {name} was dropped while it was being opened.")

    def _updated(
        self, updates: dict[int, str | None] | None, relation: catalog.Relation
    ) -> str | None:
        if not relation.is_table:
            return None
        if updates is None:
            return f"hidden; to see it, GRANT VIEW SERVER STATE TO {quote(self.database.login)};"
        return updates.get(relation.id) or "none since the database was opened"

    def _check_nothing_is_hidden(self) -> None:
        """The server would hand over fewer rows, or other values, without a word."""
        filters = catalog.row_filters(self._connection)
        for name, relation in self.relations.items():
            if policy := filters.get(relation.id):
                raise Failed(
                    f"The security policy {policy} may hide rows of {name}.",
                    "Turn the policy off for the copy, or leave the table out with --exclude.",
                )
            if relation.encrypted:
                column = relation.encrypted[0]
                raise Failed(
                    f'Column "{column}" of {name} is Always Encrypted.',
                    "Leave the table out with --exclude.",
                )
            if relation.masked and not catalog.may(self._connection, "UNMASK"):
                raise Failed(
                    f'Column "{relation.masked[0]}" of {name} is masked for this user.',
                    f"GRANT UNMASK TO {quote(self.database.user)};",
                )

    @contextmanager
    def entered(self) -> Iterator[Connection]:
        """Some errors roll the transaction back yet leave the connection reading newer rows."""
        if not self.alive():
            raise ViewLost("The source's transaction has ended.")
        try:
            yield self._connection
        except TransferError as error:
            # After a plain failure, such as a slip in a filter, the server can say if it goes on.
            self._lost = not isinstance(error, Failed)
            raise

    def describe(self, name: TableName) -> tuple[Table, Size]:
        relation = self.relations[name]
        with self.entered():
            return self._surveyed(relation), catalog.size(self._connection, relation)

    def _surveyed(self, relation: catalog.Relation) -> Table:
        """Most seven-digit columns never use the seventh, and are more use as times than as text."""
        table = relation.table
        if_empty = int(self._connection.server.options.followed)
        tests = {
            column.name: f"ISNULL(MAX(CASE WHEN {misfit} THEN 1"
            f" WHEN {quote(column.name)} IS NOT NULL THEN 0 END), {if_empty})"
            for column in table.columns
            if (misfit := types.misfit(relation.type_of(column.name), quote(column.name)))
        }
        if not tests:
            return table
        rows = chunks.rows_of(relation, self._hints, Span())
        query = f"SELECT {', '.join(tests.values())} {rows.sql}"
        found = self._connection.execute(query, rows.parameters)[0]
        fitting = {name for name, any_misfit in zip(tests, found, strict=True) if not any_misfit}
        columns = tuple(
            replace(c, type=types.narrowed(relation.type_of(c.name))) if c.name in fitting else c
            for c in table.columns
        )
        return replace(table, columns=columns)

    def structure(self, name: TableName) -> Structure:
        with self.entered():
            return structure.structure(self._connection, self.relations[name])

    def split(self, table: Table, size: Size, chunk_rows: int) -> Split:
        relation = self.relations[table.name]
        relation = replace(relation, table=replace(relation.table, key=table.key))
        with self.entered():
            return chunks.split(self._connection, relation, self._hints, size, chunk_rows)

    def reader(self, raw: bool) -> OneReader:
        return self._reader

    def _read(self, table: Table, span: Span) -> Batches:
        rows = chunks.rows_of(self.relations[table.name], self._hints, span, table.where)
        with self.entered():
            yield from reading.read(self._connection, table, rows)

    def unchanged(self, table: Table, spans: list[Span], rows: int, since: SourceEvidence) -> bool:
        """Not even a rowversion and a count would prove it: SWITCH brings in rows with old stamps."""
        return False

    def among(self, table: Table, keys: Keys) -> str:
        return keyed.among(self.relations[table.name], table.key, keys, self.database.has_json)

    def typed(self, table: Table, keys: Keys) -> pa.RecordBatch:
        return reading.from_texts(table, keys.columns)

    def highest(self, table: Table, column: str) -> str | None:
        relation = self.relations[table.name]
        if relation.type_of(column).base == "timestamp":
            return self._open_stamp
        with self.entered():
            return marks.highest(self._connection, relation, column, self._hints)

    def from_mark(self, table: Table, column: str, mark: str) -> str:
        return marks.from_mark(self.relations[table.name], column, mark)

    def open_transactions(self) -> frozenset[str] | None:
        with self.entered():
            return marks.open_transactions(self._connection)

    def writers(self) -> list[str]:
        with self.entered():
            return marks.writers(self._connection, self.relations.values())

    def alive(self) -> bool:
        try:
            return not self._lost and self._connection.execute("SELECT @@TRANCOUNT") == [(1,)]
        except TransferError:
            return False

    def close(self) -> None:
        self._connection.close()
