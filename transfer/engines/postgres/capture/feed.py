"""PostgreSQL's feed: a publication and a logical slot, read through pgoutput."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import TypeAdapter

from transfer.engines.changes import Changes
from transfer.engines.contracts.feed import FeedPosition, Requirements, RetainsLog
from transfer.engines.contracts.source import Choose, Snapshot
from transfer.engines.postgres import catalog, renames
from transfer.engines.postgres.capture import append_only, publication, slot
from transfer.engines.postgres.capture.append_only import AppendMark, Visibility
from transfer.engines.postgres.capture.pgoutput import CommitId, TableKey
from transfer.engines.postgres.capture.publication import PublishedTable
from transfer.engines.postgres.capture.slot import Slot
from transfer.engines.postgres.capture.slot_reader import SlotReader
from transfer.engines.postgres.capture.stream import format_lsn
from transfer.engines.postgres.driver.connection import Connection, Server
from transfer.engines.postgres.snapshot import PostgresSnapshot
from transfer.engines.sql.dialect import qualified, quote
from transfer.errors import Failed, TransferError
from transfer.model.tables import Table, TableName
from transfer.safety.reasons import log_gone

_ACTIVITY = "SELECT pg_current_snapshot()::text, (pg_current_wal_insert_lsn() - '0/0')::int8"
_MAY_PUBLISH = """
    SELECT current_user, current_database(), has_database_privilege(current_database(), 'CREATE')"""
_MAX_LISTED_KEYS = 200_000


@dataclass(frozen=True)
class TablePosition:
    membership: str
    leaves: dict[str, str]
    horizon: int = 0
    """While a transaction below this is open, it may have written before the table was published."""
    names: str = ""
    """A digest of the names that its values could print."""


@dataclass(frozen=True)
class Position:
    lsn: int
    timeline: int
    witness: CommitId | None
    """The last transaction applied. A server that sends its log again must still have it."""
    tables: dict[str, TablePosition] = field(default_factory=dict)
    marks: dict[str, AppendMark] = field(default_factory=dict)


_POSITION = TypeAdapter(Position)


class PostgresFeed(RetainsLog):
    def __init__(self, server: Server, job: str, run: str) -> None:
        self._server = server
        # A publication by this name, made by the tables' owner, is used as it is.
        self._owners_name = "transfer_" + re.sub("[^a-z0-9]", "_", job.lower())[:40]
        self._name = f"{self._owners_name}_{run[:12]}"
        self._reader: SlotReader | None = None
        self._last: FeedPosition | None = None
        self._activity: tuple[object, ...] = ()
        self._acknowledged = self._horizon = 0

    @cached_property
    def _connection(self) -> Connection:
        connection = Connection(self._server)
        connection.set("default_transaction_read_only", "off")
        return connection

    @property
    def _slot(self) -> Slot:
        return Slot(self._connection, self._name)

    def check_requirements(self, snapshot: Snapshot, tables: Sequence[Table]) -> Requirements:
        assert isinstance(snapshot, PostgresSnapshot)
        found = publication.find(self._connection, self._owners_name, self._owners_name)
        published_tables = self._published_tables(snapshot, tables, found)
        unmet, notes = slot.unmet(self._connection), {}
        [(user, database, may_create)] = self._connection.execute(_MAY_PUBLISH)
        safe = [published for published in published_tables if not published.unsafe]
        if not (found or (may_create and all(published.owned for published in safe))):
            listed = f" FOR TABLE {publication.listing(safe)}" if safe else ""
            listed += publication.options(self._connection)
            unmet.append(
                Failed(
                    f"{user} may not publish the tables: that takes their owner, with CREATE on {database}.",
                    f"Have the owner run:\n  CREATE PUBLICATION {self._owners_name}{listed};",
                )
            )
        for table, published in zip(tables, published_tables, strict=True):
            if published.unsafe:
                notes[table.name] = f"{published.unsafe}; it is left out of the publication"
            elif found and not published.membership:
                notes[table.name] = f"is not in the publication {found}"
            elif not published.identity.issuperset(table.key):
                notes[table.name] = "has a replica identity that does not hold its key"
        return Requirements(unmet, notes)

    def _published_tables(
        self, snapshot: PostgresSnapshot, tables: Sequence[Table], name: str | None
    ) -> list[PublishedTable]:
        relations = [snapshot.relations[table.name] for table in tables]
        return publication.published_tables(snapshot.connection, relations, name)

    def prepare(self, choose: Choose, new_feed: bool) -> None:
        self._close_reader()
        connection = self._connection
        if new_feed:
            self.release()
            if not publication.find(connection, self._owners_name, self._owners_name):
                connection.execute(f"CREATE PUBLICATION {self._name}")
        if publication.find(connection, self._name, self._name):
            publication.publish_generated(connection, self._name)
            names = [name for name in choose(catalog.table_names(connection)) if not name.is_view]
            relations = list(catalog.relations(connection, names).values())
            published_tables = publication.published_tables(connection, relations, self._name)
            publication.update_tables(connection, self._name, published_tables)
        if new_feed:
            # After the publication, since the server cannot decode what is older than that.
            self._slot.create()

    def read(
        self, snapshot: Snapshot, tables: Sequence[Table], since: str | None, changes: Changes
    ) -> FeedPosition:
        assert isinstance(snapshot, PostgresSnapshot) and snapshot.evidence.transaction
        then = _POSITION.validate_json(since) if since else None
        visibility = Visibility.of(snapshot.evidence.transaction)
        name = publication.find(snapshot.connection, self._name, self._owners_name)
        if self._reader and (
            self._reader.must_reopen or not self._last or self._last.position != since
        ):
            self._close_reader()
        self._horizon = slot.next_transaction(self._connection)
        end = slot.flushed_end(self._connection, changes.tick)
        if not self._reader:
            origin = (then.lsn, then.timeline, then.witness) if then else None
            self._reader = SlotReader(self._server, origin, end)
        if not name:
            raise log_gone("the publication was dropped or altered", f"publication   {self._name}")
        self._reader.start(self._slot, self._name, name)
        published_tables = self._published_tables(snapshot, tables, name)
        wanted = {
            oid: TableKey(table.name, tuple((part, published.types[part]) for part in table.key))
            for table, published in zip(tables, published_tables, strict=True)
            for oid in published.relation.leaves
        }
        lsn = self._reader.drain(end, visibility, wanted, changes)
        now = Position(lsn, self._reader.timeline, self._reader.witness)
        for table, published in zip(tables, published_tables, strict=True):
            changes.tick()
            names = _names_digest(snapshot, table)
            if why := self._unlogged_change(snapshot, table, published, names, then, now, changes):
                changes.compare[table.name] = why
            if not (table.key and published.membership):
                _avoid_comparing(snapshot, table.name, names, then, now, changes)
            own = name == self._name and published.owned
            changes.unprepared |= own and published.listed == bool(published.unsafe)
        self._activity = snapshot.evidence.transaction, end
        document = _POSITION.dump_json(now).decode()
        self._last = FeedPosition(document, format_lsn(lsn), self.held_bytes())
        return self._last

    def _unlogged_change(
        self,
        snapshot: PostgresSnapshot,
        table: Table,
        published: PublishedTable,
        names: str,
        then: Position | None,
        now: Position,
        changes: Changes,
    ) -> str | None:
        """Why the table may have changed with no word in the log. Its state is noted in `now`."""
        if not published.membership:
            return "it is not published"
        qualified_name, horizon, why = qualified(table.name), 0, None
        before = then and then.tables.get(qualified_name)
        if then and not (before and before.membership == published.membership):
            horizon, why = self._horizon, "it is new or was altered"
        elif before and before.horizon:
            horizon, why = before.horizon, "it was published only lately"
        elif before and before.names != names:
            why = "an object that its values could name was made, dropped or renamed"
        elif before and not before.leaves.items() <= published.leaves.items():
            why = "it was rewritten, or lost a partition"
        elif before and not all(
            _add_partition_keys(snapshot, table, leaf, changes)
            for leaf in published.leaves.keys() - before.leaves.keys()
        ):
            why = "it gained a partition"
        waiting = horizon > Visibility.of(snapshot.evidence.transaction or "").xmin
        horizon = horizon if waiting else 0
        now.tables[qualified_name] = TablePosition(
            published.membership, published.leaves, horizon, names
        )
        return why

    def has_changes(self) -> bool:
        if self._reader:
            self._reader.confirm(0)
        return self._connection.execute(_ACTIVITY)[0] != self._activity

    def acknowledge(self, position: str) -> None:
        self._acknowledged = _POSITION.validate_json(position).lsn
        if self._reader:
            try:
                self._reader.confirm(self._acknowledged)
            except TransferError:
                self._close_reader()

    def held_bytes(self) -> int | None:
        return self._slot.held_bytes()

    def manual_cleanup_sql(self) -> str:
        return f"SELECT pg_drop_replication_slot('{self._name}'); DROP PUBLICATION IF EXISTS {self._name};"

    def release(self) -> None:
        self._acknowledged = 0
        self._close_reader()
        self._slot.drop()
        self._connection.execute(f"DROP PUBLICATION IF EXISTS {self._name}")

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader, self._activity, lsn, self._acknowledged = None, (), self._acknowledged, 0
        if lsn:
            with suppress(TransferError):
                self._slot.advance(lsn)

    def close(self) -> None:
        self._close_reader()
        if connection := vars(self).pop("_connection", None):
            connection.close()


def _names_digest(snapshot: PostgresSnapshot, table: Table) -> str:
    """A digest of the names that its values could print, which change under untouched rows."""
    if kinds := renames.prints_names(table):
        return str(snapshot.connection.execute(renames.names_digest(kinds))[0][0])
    return ""


def _add_partition_keys(
    snapshot: PostgresSnapshot, table: Table, leaf: str, changes: Changes
) -> bool:
    """Those of a new partition, which may have had them before it was attached."""
    [(relation,)] = snapshot.connection.execute("SELECT ?::oid::regclass::text", [leaf])
    key = ", ".join(f"concat({quote(part)})" for part in table.key) or "1"
    keys = snapshot.connection.execute(f"SELECT {key} FROM {relation} LIMIT {_MAX_LISTED_KEYS}")
    if table.key:
        changes.add(table.name, [*keys])
    return len(keys) < (_MAX_LISTED_KEYS if table.key else 1)


def _avoid_comparing(
    snapshot: PostgresSnapshot,
    name: TableName,
    names: str,
    then: Position | None,
    now: Position,
    changes: Changes,
) -> None:
    """A table that has only gained rows, as a log or a history does, need not be compared."""
    qualified_name, evidence = qualified(name), snapshot.evidence.table(name)
    mark = then.marks.get(qualified_name) if then else None
    if evidence and snapshot.evidence.transaction and (name in changes.compare or not then):
        relation, visible = snapshot.relations[name], snapshot.evidence.transaction
        found = append_only.measure(
            snapshot.connection, relation, evidence.layout + names, visible, mark
        )
        mark = found.mark
        if found.proved:
            del changes.compare[name]
        if found.proved and found.gained:
            changes.appended[name] = found.gained
    if mark:
        now.marks[qualified_name] = mark
