"""PostgreSQL's feed: a publication and a logical slot, read through pgoutput."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from transfer.engines.changes import Changes
from transfer.engines.contracts.feed import FeedPosition, Requirements, RetainsLog
from transfer.engines.contracts.source import Choose, Snapshot
from transfer.engines.postgres import catalog, renames
from transfer.engines.postgres.capture import append_only, publication, slot
from transfer.engines.postgres.capture.append_only import Visibility
from transfer.engines.postgres.capture.pgoutput import TableKey
from transfer.engines.postgres.capture.position import Position, TablePosition
from transfer.engines.postgres.capture.publication import PublishedTable
from transfer.engines.postgres.capture.slot import Slot
from transfer.engines.postgres.capture.slot_reader import SlotReader
from transfer.engines.postgres.capture.stream import format_lsn
from transfer.engines.postgres.driver.connection import Connection, Server
from transfer.engines.postgres.snapshot import PostgresSnapshot
from transfer.engines.sql.connections import LazyConnection
from transfer.engines.sql.dialect import qualified, quote
from transfer.errors import Failed, TransferError
from transfer.model.tables import Table
from transfer.safety.reasons import log_gone

_ACTIVITY = "SELECT pg_current_snapshot()::text, (pg_current_wal_insert_lsn() - '0/0')::int8"
_MAY_PUBLISH = """
    SELECT current_user, current_database(), has_database_privilege(current_database(), 'CREATE')"""
_MAX_LISTED_KEYS = 200_000


class PostgresFeed(RetainsLog):
    def __init__(self, server: Server, job: str, run: str) -> None:
        self._server, self._connection = server, LazyConnection(self._connect)
        # A publication by this name, made by the tables' owner, is used as it is.
        self._owners_name = "transfer_" + re.sub("[^a-z0-9]", "_", job.lower())[:40]
        self._name = f"{self._owners_name}_{run[:12]}"
        self._reader: SlotReader | None = None
        self._last: FeedPosition | None = None
        self._activity: tuple[object, ...] = ()
        self._acknowledged = 0

    def _connect(self) -> Connection:
        connection = Connection(self._server)
        connection.set("default_transaction_read_only", "off")
        return connection

    @property
    def _slot(self) -> Slot:
        return Slot(self._connection(), self._name)

    def check_requirements(self, snapshot: Snapshot, tables: Sequence[Table]) -> Requirements:
        assert isinstance(snapshot, PostgresSnapshot)
        found = publication.find(self._connection(), self._owners_name)
        states = _published_tables(snapshot, tables, found)
        unmet, notes = slot.unmet_requirements(self._connection()), {}
        [(user, database, may_create)] = self._connection().execute(_MAY_PUBLISH)
        safe = [state for state in states if not state.unsafe]
        if not (found or (may_create and all(state.owned for state in safe))):
            listed = f" FOR TABLE {publication.listing(safe)}" if safe else ""
            listed += publication.options(self._connection())
            why = f"that takes their owner, with CREATE on {database}"
            remedy = f"Have the owner run:\n  CREATE PUBLICATION {self._owners_name}{listed};"
            unmet.append(Failed(f"{user} may not publish the tables: {why}.", remedy))
        for table, state in zip(tables, states, strict=True):
            if state.unsafe:
                notes[table.name] = f"{state.unsafe}; it is left out of the publication"
            elif found and not state.membership:
                notes[table.name] = f"is not in the publication {found}"
            elif not state.identity.issuperset(table.key):
                notes[table.name] = "has a replica identity that does not hold its key"
        return Requirements(unmet, notes)

    def prepare(self, choose: Choose, new_feed: bool) -> None:
        self._close_reader()
        connection = self._connection()
        if new_feed:
            self.release()
            if not publication.find(connection, self._owners_name):
                connection.execute(f"CREATE PUBLICATION {self._name}")
        if publication.find(connection, self._name):
            publication.publish_generated(connection, self._name)
            names = [name for name in choose(catalog.table_names(connection)) if not name.is_view]
            relations = list(catalog.relations(connection, names).values())
            states = publication.published_tables(connection, relations, self._name)
            publication.update_tables(connection, self._name, states)
        if new_feed:
            # It follows the publication, since the server cannot decode what is older than that.
            self._slot.create()

    def read(
        self, snapshot: Snapshot, tables: Sequence[Table], since: str | None, changes: Changes
    ) -> FeedPosition:
        assert isinstance(snapshot, PostgresSnapshot) and snapshot.evidence.transaction
        then = Position.load(since) if since else None
        visibility = Visibility.of(snapshot.evidence.transaction)
        name = publication.find(snapshot.connection, self._name, self._owners_name)
        continues = self._last and self._last.position == since
        if self._reader and (self._reader.must_reopen or not continues):
            self._close_reader()
        horizon = slot.next_transaction(self._connection())
        end = slot.flushed_end(self._connection(), changes.tick)
        if not self._reader:
            self._reader = SlotReader(self._server, then, end)
        if not name:
            raise log_gone("the publication was dropped or altered", f"publication   {self._name}")
        self._reader.start(self._slot, name)
        states = _published_tables(snapshot, tables, name)
        wanted = {
            oid: TableKey(table.name, tuple((part, state.types[part]) for part in table.key))
            for table, state in zip(tables, states, strict=True)
            for oid in state.relation.leaves
        }
        lsn = self._reader.drain(end, visibility, wanted, changes)
        now = Position(lsn, self._reader.timeline, self._reader.last_commit)
        unlogged = _UnloggedChanges(snapshot, visibility, horizon, then, now, changes)
        for table, state in zip(tables, states, strict=True):
            changes.tick()
            unlogged.find(table, state)
            own = name == self._name and state.owned
            # `prepare` adds a table that is safe and not listed, and drops one that is the reverse.
            changes.unprepared |= own and state.listed == bool(state.unsafe)
        self._activity = snapshot.evidence.transaction, end
        self._last = FeedPosition(now.dump(), format_lsn(lsn), self.held_bytes())
        return self._last

    def has_changes(self) -> bool:
        if self._reader:
            self._reader.confirm(0)
        return self._connection().execute(_ACTIVITY)[0] != self._activity

    def acknowledge(self, position: str) -> None:
        self._acknowledged = Position.load(position).lsn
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
        self._connection().execute(f"DROP PUBLICATION IF EXISTS {self._name}")

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader, self._activity = None, ()
        lsn, self._acknowledged = self._acknowledged, 0
        if lsn:
            with suppress(TransferError):
                self._slot.advance(lsn)

    def close(self) -> None:
        self._close_reader()
        self._connection.close()


def _published_tables(
    snapshot: PostgresSnapshot, tables: Sequence[Table], name: str | None
) -> list[PublishedTable]:
    relations = [snapshot.relations[table.name] for table in tables]
    return publication.published_tables(snapshot.connection, relations, name)


@dataclass(frozen=True)
class _UnloggedChanges:
    """One round's search for changes of which the log has no word. Tables are noted in `now`."""

    snapshot: PostgresSnapshot
    visibility: Visibility
    horizon: int
    then: Position | None
    now: Position
    changes: Changes

    def find(self, table: Table, state: PublishedTable) -> None:
        names = renames.names_digest(self.snapshot.connection, table)
        if why := self._why_compare(table, state, names):
            self.changes.compare[table.name] = why
        if not (table.key and state.membership):
            self._avoid_comparing(table, names)

    def _why_compare(self, table: Table, state: PublishedTable, names: str) -> str | None:
        if not state.membership:
            return "it is not published"
        entry, horizon, why = qualified(table.name), 0, None
        before = self.then and self.then.tables.get(entry)
        if self.then and not (before and before.membership == state.membership):
            horizon, why = self.horizon, "it is new or was altered"
        elif before and before.horizon:
            horizon, why = before.horizon, "it was published only lately"
        elif before and before.names != names:
            why = "an object that its values could name was made, dropped or renamed"
        elif before and not before.leaves.items() <= state.leaves.items():
            why = "it was rewritten, or lost a partition"
        elif before:
            attached = state.leaves.keys() - before.leaves.keys()
            if not all(self._add_partition_keys(table, leaf) for leaf in attached):
                why = "it gained a partition"
        horizon = horizon if horizon > self.visibility.xmin else 0
        self.now.tables[entry] = TablePosition(state.membership, state.leaves, horizon, names)
        return why

    def _add_partition_keys(self, table: Table, leaf: str) -> bool:
        """A partition may have had rows before it was attached. Returns whether all were named."""
        connection = self.snapshot.connection
        relation = connection.scalar("SELECT ?::oid::regclass::text", [leaf])
        key = ", ".join(f"concat({quote(part)})" for part in table.key) or "1"
        keys = connection.execute(f"SELECT {key} FROM {relation} LIMIT {_MAX_LISTED_KEYS}")
        if table.key:
            self.changes.add(table.name, [*keys])
        return len(keys) < (_MAX_LISTED_KEYS if table.key else 1)

    def _avoid_comparing(self, table: Table, names: str) -> None:
        """A table that has only gained rows, as a log or a history does, need not be compared."""
        snapshot, changes, name = self.snapshot, self.changes, table.name
        entry, evidence = qualified(name), snapshot.evidence.table(name)
        mark = self.then.marks.get(entry) if self.then else None
        visible = snapshot.evidence.transaction
        if evidence and visible and (name in changes.compare or not self.then):
            relation, layout = snapshot.relations[name], evidence.layout + names
            with snapshot.recovering():
                found = append_only.measure(snapshot.connection, relation, layout, visible, mark)
            mark = found.mark
            if found.proved:
                del changes.compare[name]
            if found.proved and found.gained:
                changes.appended[name] = found.gained
        if mark:
            self.now.marks[entry] = mark
