"""A logical slot, and what a server must offer before one can be made."""

from collections.abc import Callable
from contextlib import closing, suppress
from threading import Thread
from time import monotonic, sleep

from transfer.engines.postgres.capture.stream import ReplicationStream, format_lsn
from transfer.engines.postgres.driver.connection import Connection
from transfer.engines.sql.dialect import quote
from transfer.errors import DdlRejected, Failed, SnapshotLost, Stopped, TransferError, Transient
from transfer.safety.reasons import log_gone

_SERVER = """
    SELECT current_user, pg_is_in_recovery(), current_setting('wal_level'),
           current_setting('max_replication_slots')::int, (SELECT count(*) FROM pg_replication_slots),
           current_setting('max_wal_senders')::int, (SELECT count(*) FROM pg_stat_replication)"""
_THIS_SLOT = "FROM pg_replication_slots WHERE slot_name = ? AND database = current_database()"
_STATE = "(confirmed_flush_lsn - '0/0')::int8, wal_status = 'lost' OR restart_lsn IS NULL"
_NEXT_XID = "SELECT x::text::int8 + age(x::xid) FROM pg_snapshot_xmax(pg_current_snapshot()) x"
_LONG_REPLAY_BYTES = 64 << 20
_WAITED = "A slot can be made only when the transactions open in the source have ended."


def unmet_requirements(connection: Connection) -> list[TransferError]:
    [(user, standby, level, slots, taken, senders, sending)] = connection.execute(_SERVER)
    if standby:
        return [Failed("The source is a standby, which cannot be followed.", "Use its primary.")]
    problems: list[TransferError] = []

    def require(setting: str, why: str) -> None:
        remedy = f"ALTER SYSTEM SET {setting};\nThen restart the server."
        problems.append(Failed(f"The source's {why}.", remedy))

    if level != "logical":
        require("wal_level = logical", f"wal_level is {level}, not logical")
    if taken >= slots:
        require(f"max_replication_slots = {slots + 4}", "replication slots are all taken")
    if sending >= senders:
        require(f"max_wal_senders = {senders + 4}", "WAL senders are all taken")
    else:
        try:
            # The right is tried rather than looked up, since hosted servers grant it in ways of their own.
            ReplicationStream(connection.server).close()
        except Stopped:
            raise
        except TransferError as error:
            before = f"{user} may not read the source's log. "
            remedy = error.remedy or f"ALTER ROLE {quote(user)} REPLICATION;"
            problems.append(Failed.wrapping(error, before, remedy))
    return problems


def next_transaction(connection: Connection) -> int:
    """Returns an ID above that of every transaction that has written anything."""
    return int(connection.scalar(_NEXT_XID))


def flushed_end(connection: Connection, tick: Callable[[], None]) -> int:
    """Returns the end of the log once that is on disk. A commit is visible sooner, but not sent."""
    end = connection.scalar("SELECT (pg_current_wal_insert_lsn() - '0/0')::int8")
    flushed = f"SELECT pg_current_wal_flush_lsn() >= '{format_lsn(end)}'"
    if not _wait_until(connection, flushed, 0.03):
        # A quiet server leaves the tail of its log in memory until something commits.
        with suppress(DdlRejected):
            connection.execute(
                "SET LOCAL synchronous_commit = local;"
                " SELECT pg_logical_emit_message(true, 'transfer', '')"
            )
        if not _wait_until(connection, flushed, connection.server.options.lock_timeout, tick):
            raise Transient(f"The source has not written its log up to {format_lsn(end)}.")
    return int(end)


def _wait_until(
    connection: Connection, query: str, seconds: float, tick: Callable[[], None] = lambda: None
) -> bool:
    deadline, pause = monotonic() + seconds, 0.001
    while not connection.scalar(query):
        if monotonic() > deadline:
            return False
        tick()
        sleep(pause := min(pause * 2, 0.1))
    return True


class Slot:
    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self.name = connection, name
        self._lock_timeout = connection.server.options.lock_timeout

    def create(self) -> None:
        try:
            self._sql("SELECT pg_create_logical_replication_slot(?, 'pgoutput')")
        except SnapshotLost as error:
            raise SnapshotLost.wrapping(error, f"{_WAITED} ") from None
        # A commit that waits for a standby can precede the slot and still be unseen by a snapshot.
        horizon = next_transaction(self._connection)
        ended = f"SELECT pg_snapshot_xmin(pg_current_snapshot()) >= '{horizon}'"
        if not _wait_until(self._connection, ended, self._lock_timeout):
            raise SnapshotLost(_WAITED, "Try again then, or raise --lock-timeout.")

    def take_over(self) -> int:
        """Ends its present reader and returns where it stands, or refuses if it is of no use."""
        self._evict()
        found = self._sql(f"SELECT {_STATE} {_THIS_SLOT}")
        if not found:
            why = "it was dropped, or the server has been restored or has failed over"
            raise log_gone("the replication slot is gone", f"slot   {self.name}", why)
        confirmed, lost = found[0]
        if lost or confirmed is None:
            why = "the server gave up its log; see max_slot_wal_keep_size"
            raise log_gone("the replication slot was invalidated", f"slot   {self.name}", why)
        return int(confirmed)

    def advance(self, lsn: int) -> None:
        """This follows the closing of its stream, whose last acknowledgement may have been lost.

        It also frees the log, of which one acknowledgement frees only the beginning. For that
        the server reads it through again, which it is left to do by itself if there is much.
        """
        busy = f"SELECT FROM pg_replication_slots WHERE slot_name = '{self.name}' AND active"
        to = f"greatest(confirmed_flush_lsn, '{format_lsn(lsn)}')"
        advance = f"SELECT pg_replication_slot_advance(slot_name, {to}) {_THIS_SLOT}"
        if not _wait_until(self._connection, f"SELECT NOT EXISTS ({busy})", 1):
            return
        if (self.held_bytes() or 0) < _LONG_REPLAY_BYTES:
            self._sql(advance)
            return
        background = Connection(self._connection.server)
        background.set("client_connection_check_interval", "0")

        def unattended() -> None:
            with closing(background), suppress(TransferError):
                background.execute(advance, [self.name])

        Thread(target=unattended, daemon=True).start()
        _wait_until(self._connection, f"SELECT EXISTS ({busy})", 1)

    def held_bytes(self) -> int | None:
        found = self._sql(f"SELECT (pg_current_wal_lsn() - restart_lsn)::int8 {_THIS_SLOT}")
        return found[0][0] if found else None

    def drop(self) -> None:
        self._evict()
        self._sql(f"SELECT pg_drop_replication_slot(slot_name) {_THIS_SLOT}")

    def _evict(self) -> None:
        end = f"pg_terminate_backend(active_pid, {self._lock_timeout * 1000})"
        self._sql(f"SELECT {end} {_THIS_SLOT} AND active")

    def _sql(self, query: str) -> list[tuple[int | None, ...]]:
        return self._connection.execute(query, [self.name])
