"""MySQL and MariaDB as a source: one connection, in one snapshot, feeds every worker."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from uuid import uuid4

import pyarrow as pa

from transfer.arrow.batches import Batches
from transfer.engines.changes import Keys
from transfer.engines.contracts.base import Options
from transfer.engines.contracts.feed import HasLog, KeyLookup, ListsWriters, WatermarkColumn
from transfer.engines.contracts.source import Choose, ReflectsConstraints
from transfer.engines.mysql import activity, catalog, chunks, reading
from transfer.engines.mysql.binlog import keys as logged_keys
from transfer.engines.mysql.binlog.feed import BinlogFeed
from transfer.engines.mysql.catalog import Relation, SnapshotPosition
from transfer.engines.mysql.client.connection import Connection, Server
from transfer.engines.mysql.client.errors import DENIED, NO_SUCH_TABLE, TABLE_REBUILT, ServerError
from transfer.engines.mysql.client.quoting import qualified, quote
from transfer.engines.mysql.nontransactional import beyond_snapshot
from transfer.engines.mysql.schema import generated, structure
from transfer.engines.mysql.spool import Spool
from transfer.engines.mysql.table_ids import table_ids
from transfer.engines.protocols import Batches, Choose, Options
from transfer.engines.sql import hidden_tables
from transfer.engines.sql.one_reader import OneReader
from transfer.errors import Failed, Hidden, SnapshotLost, TransferError
from transfer.job.urls import Endpoint
from transfer.model.plan import Locking
from transfer.model.structure import Structure
from transfer.model.tables import Size, Span, Split, Table, TableName
from transfer.safety.evidence import SourceEvidence, TableEvidence

_TRIES = 5
# InnoDB's estimate can be far out, most of all for small tables, which are cheap to count.
_TRUSTED_ESTIMATE = 500_000


class MysqlSource(HasLog):
    def __init__(self, endpoint: Endpoint, options: Options) -> None:
        self._server, self._first = Server(endpoint, options), True
        self._has_feed = False

    def feed(self, job: str, run: str) -> BinlogFeed:
        self._has_feed = True
        return BinlogFeed(self._server)

    def open_snapshot(self, choose: Choose, locking: Locking) -> "MysqlSnapshot":
        with ExitStack() as on_error:
            connection = on_error.enter_context(closing(Connection(self._server)))
            level = "READ COMMITTED" if locking is Locking.NO_LOCK else "REPEATABLE READ"
            connection.execute(f"SET SESSION TRANSACTION ISOLATION LEVEL {level}")
            for _ in range(_TRIES):
                relations = _chosen(connection, choose)
                try:
                    _check_access(connection, relations)
                    position = _begin(connection, relations, locking)
                    # DDL could have slipped in before the locks.
                    if relations == _chosen(connection, choose):
                        # Too slow for the view of every round.
                        if self._first:
                            position, self._first = catalog.with_gtids(connection, position), False
                        names = [relation.table.name for relation in relations]
                        # The log shows a rename by itself.
                        ids = {} if self._has_feed else table_ids(connection, names)
                        snapshot = MysqlSnapshot(connection, relations, position, ids, choose)
                        on_error.pop_all()
                        return snapshot
                except ServerError as error:
                    if error.code not in (NO_SUCH_TABLE, TABLE_REBUILT):
                        raise
                for statement in ("ROLLBACK", "UNLOCK TABLES", "SET autocommit = 1"):
                    connection.execute(statement)
        raise SnapshotLost("The source's tables kept being altered while the view was opened.")


def _visible(connection: Connection) -> dict[TableName, Relation]:
    found = catalog.relations(connection, connection.database)
    return {r.table.name: r for r in found if r.is_table or r.table.name.is_view}


def _chosen(connection: Connection, choose: Choose) -> list[Relation]:
    tables = _visible(connection)
    return [tables[name] for name in choose(sorted(tables))]


def _check_access(connection: Connection, relations: list[Relation]) -> None:
    denied = []
    for name in (relation.table.name for relation in relations):
        try:
            # The catalog hides the columns that were not granted, but these two fail over them.
            connection.execute(f"SELECT * FROM {qualified(name)} LIMIT 0")
            if not name.is_view:
                connection.show_create(name)
        except ServerError as error:
            if error.code not in DENIED:
                raise
            denied.append(name)
    if denied:
        account = connection.account
        raise Failed(
            f"In the source, {account} may not read all of {', '.join(map(str, denied))}.",
            "Leave such tables out with --exclude, or run:"
            + "".join(f"\n  GRANT SELECT ON {qualified(name)} TO {account};" for name in denied),
        )


def _begin(connection: Connection, relations: list[Relation], locking: Locking) -> SnapshotPosition:
    """Begin the view. Returns its place in the binary log, where the server has one."""
    if locking is Locking.NO_LOCK:
        return SnapshotPosition()
    names = [relation.table.name for relation in relations]
    if locking is Locking.UPDATE_LOCK:
        _lock(connection, names)
        return catalog.position(connection)
    if uncovered := beyond_snapshot(connection.server, relations):
        raise Failed(
            f"In the source, no snapshot covers {', '.join(uncovered)}.",
            "Use --locking update-lock, which makes writers wait while rows are read,"
            " or leave such tables out with --exclude.",
        )
    if connection.mariadb:
        # Only this statement gives the snapshot's place in the log. A rename before the locks shows
        # in the table's `created`.
        position = catalog.position(
            connection, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"
        )
    else:
        # MySQL shows no trace of a rename, so there the locks come first, and the first row that is
        # read begins the snapshot.
        position = catalog.position(connection, "START TRANSACTION READ ONLY")
        _touch(connection, names, rows=0)
    _touch(connection, names, rows=1)
    return position


def _touch(connection: Connection, names: list[TableName], rows: int) -> None:
    """Reading a table holds off DDL on it until the transaction ends."""
    for name in names:
        connection.execute(f"SELECT 1 FROM {qualified(name)} LIMIT {rows}")


def _lock(connection: Connection, names: list[TableName]) -> None:
    # InnoDB would let go of its own table locks at once if each statement committed.
    connection.execute("SET autocommit = 0")
    try:
        if names:
            connection.execute("LOCK TABLES " + ", ".join(f"{qualified(n)} READ" for n in names))
    except ServerError as error:
        if error.code not in DENIED:
            raise
        raise Failed(
            f"In the source, {connection.account} may not lock tables against writers.",
            f"Run:  GRANT LOCK TABLES ON {quote(connection.database)}.* TO {connection.account};",
        ) from None


class MysqlSnapshot(ReflectsConstraints, KeyLookup, WatermarkColumn, ListsWriters):
    def __init__(
        self,
        connection: Connection,
        relations: list[Relation],
        position: SnapshotPosition,
        ids: dict[TableName, str],
        choose: Choose,
    ) -> None:
        self._choose = choose
        self._connection, self.database_id, self.position = (
            connection,
            connection.database_id,
            position,
        )
        self.relations = {relation.table.name: relation for relation in relations}
        self._spools: dict[tuple[TableName, tuple[str, ...]], Spool] = {}
        self._reader = OneReader(self._read)
        self._clock: activity.Clock | None = None
        # No update times: the server caches them, and forgets them when it closes a table.
        tables = tuple(
            TableEvidence.of(r.table, identifier=ids.get(r.table.name, "")) for r in relations
        )
        identity = catalog.identity(connection)
        others = structure.other_objects(connection, self.relations)
        self.evidence = SourceEvidence(
            uuid4().hex,
            identity,
            tables,
            transaction=str(position) or None,
            left_behind=others,
            database=connection.database,
        )

    @cached_property
    def _may_miss_tables(self) -> bool:
        connection = self._connection
        if structure.sees_every_table(connection):
            return False
        visible = sorted(_visible(connection))
        return hidden_tables.would_choose(
            self._choose, visible, connection.database, is_default=True
        )

    def describe(self, name: TableName) -> tuple[Table, Size]:
        if self._may_miss_tables:
            account, database = self._connection.account, self._connection.database
            raise Hidden(
                f"In the source, {account} cannot see every table, so the job could miss some.",
                f"Run:  GRANT SELECT ON {quote(database)}.* TO {account};\n"
                "Or name each table in full with --table.",
            )
        relation = self.relations[name]
        table, size = relation.table, relation.estimate
        if size.rows < _TRUSTED_ESTIMATE or not chunks.has_usable_key(self._connection, relation):
            [(rows,)] = self._connection.execute(f"SELECT COUNT(*) {chunks.rows(table, Span())}")
            size = Size(rows, size.bytes)
        if size.rows < _TRUSTED_ESTIMATE:
            table = self._with_odd_enums(table)
        search = size.rows < _TRUSTED_ESTIMATE
        return generated.with_dependencies(self._connection, table, search=search), size

    def _with_odd_enums(self, table: Table) -> Table:
        """No strict session can write an enum's error value, but a varchar holds it as ''."""
        enums = [column.name for column in table.columns if column.declared.startswith("enum(")]
        if not enums or table.name.is_view:
            return table
        tests = ", ".join(f"MAX({quote(name)} + 0 = 0)" for name in enums)
        [found] = self._connection.execute(f"SELECT {tests} {chunks.rows(table, Span())}")
        odd = {name for name, holds in zip(enums, found, strict=True) if holds}
        columns = (
            replace(column, odd=True, native="varchar(255)") if column.name in odd else column
            for column in table.columns
        )
        return replace(table, columns=tuple(columns))

    def structure(self, name: TableName) -> Structure:
        table = self.relations[name].table
        return Structure() if name.is_view else structure.structure(self._connection, table)

    def split(self, table: Table, size: Size, chunk_rows: int) -> Split:
        if table.key and chunks.has_usable_key(self._connection, self.relations[table.name]):
            return chunks.by_key(self._connection, table, size.rows, chunk_rows)
        return chunks.by_position(size.rows, chunk_rows)

    def reader(self, raw: bool) -> OneReader:
        return self._reader

    def _read(self, table: Table, span: Span) -> Batches:
        by_position = not span.by and (span.low or span.high)
        blocks = self._spool(table).read(span) if by_position else self._fetch(table, span)
        with closing(blocks):
            for texts in blocks:
                yield reading.to_batch(table, texts)

    def _fetch(self, table: Table, span: Span) -> reading.Texts:
        own, where = self.relations[table.name].table, filter(None, [table.where])
        rows = chunks.rows(own, span, *where, pad=self._connection.mariadb)
        # Drained if given up, so that trouble in the target does not cost the snapshot.
        return reading.fetch(self._connection, table, rows, drain=True)

    def _spool(self, table: Table) -> Spool:
        which = table.name, (*table.shape, table.where or "")
        if which not in self._spools:
            folder = self._connection.server.options.scratch
            self._spools[which] = Spool(folder, len(table.columns), self._fetch(table, Span()))
        return self._spools[which]

    def unchanged(self, table: Table, spans: list[Span], rows: int, since: SourceEvidence) -> bool:
        """InnoDB shows no row versions, and a session can keep its writes out of the binary log."""
        return False

    def key_filter(self, table: Table, keys: Keys) -> str:
        own = replace(self.relations[table.name].table, key=table.key)
        return logged_keys.key_filter(self._connection, own, keys)

    def parse_keys(self, table: Table, keys: Keys) -> pa.RecordBatch:
        return logged_keys.parse_keys(self._connection, table, keys)

    def max_value(self, table: Table, column: str) -> str | None:
        own = self.relations[table.name].table
        return chunks.max_value(self._connection, own, own.column(column), self._read_clock())

    def _read_clock(self) -> activity.Clock:
        self._clock = self._clock or activity.clock(self._connection)
        return self._clock

    def since_filter(self, table: Table, column: str, mark: str) -> str:
        return chunks.since_filter(self.relations[table.name].table.column(column), mark)

    def open_transactions(self) -> frozenset[str]:
        # The clock is read first, so that a statement that becomes a transaction is in one of them.
        self._read_clock()
        return activity.started(self._connection, list(self.relations.values()))

    def writers(self) -> list[str]:
        return activity.writers(self._connection, list(self.relations.values()))

    def alive(self) -> bool:
        try:
            self._connection.execute("SELECT 1")
        except TransferError:
            return False
        return True

    def close(self) -> None:
        self._connection.close()
        for spool in self._spools.values():
            spool.remove()
