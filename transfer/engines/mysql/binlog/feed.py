"""The feed. The server keeps its log for nobody in particular, so there is nothing to set up."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, cast

from transfer.engines.changes import Changes
from transfer.engines.feeds import FeedPosition, Requirements
from transfer.engines.mysql.binlog import gtids, reader, status
from transfer.engines.mysql.binlog.collector import ChangeCollector
from transfer.engines.mysql.binlog.gtids import GtidSet
from transfer.engines.mysql.binlog.position import PendingXaKeys, Position, coordinates
from transfer.engines.mysql.binlog.status import LogStatus
from transfer.engines.mysql.binlog.stream import CANNOT_SEND_LOG, FIRST_OFFSET, Stream
from transfer.engines.mysql.binlog.table_maps import WatchedTables, why_keyless
from transfer.engines.mysql.catalog import Relation, SnapshotPosition
from transfer.engines.mysql.client.connection import Connection, Server, ServerError, qualified
from transfer.engines.protocols import Choose, Snapshot
from transfer.errors import Failed, SnapshotLost, TransferError
from transfer.model.tables import Table, TableName
from transfer.safety.reasons import log_gone, restored


class _Snapshot(Protocol):
    position: SnapshotPosition
    relations: dict[TableName, Relation]


class BinlogFeed(Feed):
    def __init__(self, source: Server) -> None:
        self._server = source
        self._connection: Connection | None = None
        self._stream: Stream | None = None
        self._reached: Position | None = None
        self._watched: tuple[object, WatchedTables] | None = None
        self._caught_up_at: LogStatus | None = None

    def _connected(self) -> Connection:
        self._connection = self._connection or Connection(self._server)
        return self._connection

    def _watched_tables(self, snapshot: _Snapshot, tables: Sequence[Table]) -> WatchedTables:
        whole = [snapshot.relations[table.name] for table in tables]
        which = [(own.table, own.engine) for own in whole], [table.key for table in tables]
        if not self._watched or self._watched[0] != which:
            keyed = [replace(own.table, key=t.key) for own, t in zip(whole, tables, strict=True)]
            self._watched = which, WatchedTables(self._connected(), keyed, whole)
        return self._watched[1]

    def check_requirements(self, snapshot: Snapshot, tables: Sequence[Table]) -> Requirements:
        connection = self._connected()
        unmet: list[TransferError] = [*status.unmet_requirements(connection)]
        watched, notes = self._watched_tables(cast(_Snapshot, snapshot), tables), {}
        # DDL may come before the first round's position, and so never be seen.
        self._watched = None
        for parent in watched.cascades.names:
            for child in watched.in_job(watched.cascades.descendants(parent)):
                notes[child] = f"can be changed by an unlogged cascade from {parent.name}"
        for table in watched.tables.values():
            if why := why_keyless(table):
                notes[table.name] = why
        for name, kind in watched.unlogged.items():
            problem = f"The rows of {name} ({kind}) can change without being logged."
            unmet.append(Failed(problem, "Leave it out with --exclude."))
        for name in watched.cascades.hidden:
            problem = f"Changes can cascade from {name}, which {connection.account} may not read."
            grant = f"Run:  GRANT SELECT ON {qualified(name)} TO {connection.account};"
            unmet.append(Failed(problem, grant))
        return Requirements(unmet, notes)

    def read(
        self, snapshot: Snapshot, tables: Sequence[Table], since: str | None, changes: Changes
    ) -> FeedPosition:
        ours, saved = cast(_Snapshot, snapshot), Position.load(since) if since else None
        if saved != self._reached:
            self._reset()
        reused = bool(self._stream)
        try:
            self._reached = reached = self._read(ours, tables, saved, changes)
        except BaseException as error:
            self._reset()
            if not isinstance(error, ServerError) or error.code != CANNOT_SEND_LOG:
                raise
            if reused:
                # A new stream will tell a purge from a reset.
                raise SnapshotLost.wrapping(error) from None
            raise log_gone("the source cannot send its binary log", error.said) from None
        return FeedPosition(reached.dump(), str(reached))

    def _read(
        self, snapshot: _Snapshot, tables: Sequence[Table], saved: Position | None, changes: Changes
    ) -> Position:
        connection = self._connected()
        log = status.read(connection)
        if log.filters:
            raise status.filter_error(log.filters)
        watched = self._watched_tables(snapshot, tables)
        collector = ChangeCollector(watched, changes, saved.prepared if saved else {})
        read = self._read_mariadb if connection.mariadb else self._read_mysql
        reached = read(snapshot.position, log, saved, collector, changes)
        if saved:
            unsure = set(watched.unlogged)
            for name in watched.cascades.hidden:
                unsure.update(watched.in_job(watched.cascades.descendants(name)))
            changes.compare |= dict.fromkeys(unsure, "it can change without that being logged")
        if collector.saw_ddl or watched.cascades.hidden:
            self._watched = None
        caught_up = (reached.file, reached.offset) == (log.file, log.offset)
        self._caught_up_at = log if caught_up and not reached.settling else None
        return reached

    def _read_mariadb(
        self,
        at: SnapshotPosition,
        log: LogStatus,
        saved: Position | None,
        collector: ChangeCollector,
        changes: Changes,
    ) -> Position:
        end = coordinates(at.file, at.offset)
        if saved and saved.server != log.server:
            if not (saved.gtids and gtids.has_applied(log.applied, saved.gtids)):
                raise restored(*_missing_transactions(saved, log))
            # MariaDB cannot show that a replica's log holds all that the replica applied.
            collector.compare_all("a replica has taken the source's place")
        if not saved or saved.server != log.server:
            whole_file = self._open((at.file, FIRST_OFFSET))
            start = Position(log.server, "", unlogged=log.unlogged)
            return reader.read_mariadb(whole_file, start, end, None, changes.tick)
        if log.unlogged != saved.unlogged:
            raise reader.gap(saved, "the server has replicated with log_slave_updates off")
        if end < coordinates(saved.file, saved.offset):
            raise reader.log_was_reset(saved, f"it now ends at {at.file}:{at.offset}")
        if not (stream := self._stream or self._reopen(saved, changes)):
            if not gtids.has_applied(log.applied, saved.gtids):
                raise restored(*_missing_transactions(saved, log))
            oldest = status.log_files(self._connected())[0]
            if not saved.gtids or coordinates(oldest, FIRST_OFFSET) >= end:
                raise reader.gap(saved, f"its oldest file is now {oldest}")
            # Its list of earlier GTIDs will show whether the purged files held anything new.
            stream = self._open((oldest, FIRST_OFFSET))
        undecided, unsettled = status.prepared_xa(self._connected()), set(saved.unsettled)
        settling = PendingXaKeys().merge(saved.settling if unsettled else {})

        def committed(xid: str, pending: PendingXaKeys) -> None:
            settling.merge(pending)
            unsettled.update({xid} & undecided)

        collector.on_xa_commit = committed
        collector.add_pending(saved.settling)
        reached = reader.read_mariadb(stream, saved, end, collector, changes.tick)
        return replace(reached, settling=settling, unsettled=sorted(unsettled & undecided))

    def _read_mysql(
        self,
        at: SnapshotPosition,
        log: LogStatus,
        saved: Position | None,
        collector: ChangeCollector,
        changes: Changes,
    ) -> Position:
        start = saved or Position(log.server, at.gtids)
        known, end = GtidSet(start.gtids), coordinates(log.file, log.offset)
        if not GtidSet(at.gtids).covers(known):
            raise restored(*_missing_transactions(start, log))
        if not known.covers(GtidSet(log.unlogged)):
            raise reader.gap(start, f"gtid_purged is now {log.unlogged}")
        by_offset = None
        if saved and saved.server == log.server:
            if end < coordinates(saved.file, saved.offset):
                raise reader.log_was_reset(saved, f"it now ends at {log.file}:{log.offset}")
            # Asked by GTID, the server would search its file from the start in every round.
            by_offset = self._stream or self._reopen(saved, changes)
        stream, start = by_offset or self._open(known), replace(start, server=log.server)
        reached = reader.read_mysql(stream, start, end, at.gtids, collector, changes.tick)
        if not by_offset or (stream.file, stream.offset) != (reached.file, reached.offset):
            self._close_stream()
        return reached

    def _open(self, start: tuple[str, int] | GtidSet) -> Stream:
        self._close_stream()
        self._stream = Stream(self._server, start)
        return self._stream

    def _reopen(self, saved: Position, changes: Changes) -> Stream | None:
        """None if its file has been purged."""
        if saved.file not in status.log_files(self._connected()):
            return None
        stream = self._open((saved.file, saved.offset - saved.last_size))
        reader.verify_position(stream, saved, changes.tick)
        return stream

    def has_changes(self) -> bool:
        return not self._caught_up_at or status.read(self._connected()) != self._caught_up_at

    def acknowledge(self, position: str) -> None:
        """The server discards its log by age, whoever still needs it."""

    def release(self) -> None:
        """Nothing was made in the source."""

    def _close_stream(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None

    def _reset(self) -> None:
        self._close_stream()
        self._reached = self._watched = self._caught_up_at = None

    def close(self) -> None:
        self._reset()
        if self._connection:
            self._connection.close()
        self._connection = None


def _missing_transactions(saved: Position, log: LogStatus) -> tuple[str, ...]:
    return (
        f"the target has the transactions up to {saved.gtids or saved}",
        f"the source has only {log.applied.strip(',') or 'none'}",
        "RESET MASTER looks the same, as does a replica that was promoted before it had caught up",
    )
