"""What other clients have under way, which the server shows to an account with PROCESS."""

from collections.abc import Sequence
from contextlib import closing
from time import sleep
from typing import Any, NamedTuple
from uuid import uuid4

from transfer.engines.mysql.catalog import Relation
from transfer.engines.mysql.client.connection import BEGIN_SNAPSHOT, Connection
from transfer.engines.mysql.client.errors import NO_PRIVILEGE, ServerError, ignoring, raising
from transfer.engines.mysql.client.quoting import qualified
from transfer.errors import Hidden, SnapshotLost

_NOWAIT = 3572
_TRIES, _CACHE_SECONDS = 10, 0.11
_TRANSACTIONS = """
    SELECT '{mark}', t.trx_mysql_thread_id = CONNECTION_ID(), LOCATE('{mark}', t.trx_query),
           t.trx_mysql_thread_id, t.trx_started, t.trx_rows_modified, p.user,
           IFNULL(p.db = DATABASE(), TRUE)
    FROM information_schema.innodb_trx t
    LEFT JOIN information_schema.processlist p ON p.id = t.trx_mysql_thread_id"""
_OLDEST_STATEMENT = """
    SELECT CONCAT(utc), CONCAT(CONVERT_TZ(utc, '+00:00', @@global.time_zone)) FROM (
        SELECT NOW(6) - INTERVAL IFNULL(MAX(time) + 1, 0) SECOND AS utc
        FROM information_schema.processlist
        WHERE info IS NOT NULL AND time >= 0 AND id <> CONNECTION_ID()) t"""
_CLUSTER = """
    SHOW GLOBAL VARIABLES WHERE variable_name IN
    ('innodb_read_only', 'super_read_only', 'group_replication_single_primary_mode',
     'group_replication_group_name')"""


class Transaction(NamedTuple):
    connection: int
    started: object
    rows: int
    user: str | None
    same_database: bool
    """Its session uses this database or none. The server does not say which tables it wrote."""

    def __str__(self) -> str:
        who = f"connection {self.connection} ({self.user})" if self.user else "an XA transaction"
        return f"{who} has uncommitted writes, begun at {self.started}"


class Clock(NamedTuple):
    utc: str
    local: str


def clock(connection: Connection) -> Clock:
    """The present time, or when the oldest running statement began.

    NOW() gives a statement that time, though InnoDB lists it only once it touches a table.
    """
    return Clock(*connection.execute(_OLDEST_STATEMENT)[0])


def started(connection: Connection, relations: Sequence[Relation]) -> frozenset[str]:
    """Identify each open transaction by its start time.

    Nothing else is constant: it gets an ID when it first writes, and XA PREPARE can detach it.
    """
    return frozenset(str(each.started) for each in _transactions(connection, relations))


def writers(connection: Connection, relations: Sequence[Relation]) -> list[str]:
    require_caught_up(connection)
    writing = [each for each in _transactions(connection, relations) if each.rows]
    if same_database := [str(each) for each in writing if each.same_database]:
        return same_database
    # A session that uses another database can still name these tables, or fire a trigger that does.
    if writing and _has_locked_rows(connection, relations):
        return list(map(str, writing))
    return []


def _transactions(connection: Connection, relations: Sequence[Relation]) -> list[Transaction]:
    """`connection` holds a snapshot of these tables."""
    _require_lone_primary(connection)
    engines = {each.engine for each in relations}
    if "ROCKSDB" in engines:
        raise Hidden(
            "The source does not list the transactions that are open on MyRocks tables.",
            "Leave those tables out with --exclude, or make them InnoDB.",
        )
    if "InnoDB" in engines:
        return _innodb_transactions(connection)
    with closing(Connection(connection.server)) as other:
        other.execute(BEGIN_SNAPSHOT)
        return _innodb_transactions(other)


def replica_keyword(connection: Connection) -> str:
    return "SLAVE" if not connection.mariadb and connection.version < (8, 0, 22) else "REPLICA"


def require_caught_up(connection: Connection) -> None:
    """A replica that has stopped looks quiet, whatever has been written to its primary."""
    word = replica_keyword(connection)
    for channel in _channels(connection, word):
        received = channel["Source_Log_File"], channel["Read_Source_Log_Pos"]
        applied = channel["Relay_Source_Log_File"], channel["Exec_Source_Log_Pos"]
        if code := channel["Last_SQL_Errno"] or channel["Last_IO_Errno"]:
            why = f"whose replication has failed with error {code}"
        elif channel["Replica_SQL_Running"] == "No" and received[0] and received != applied:
            why = "that was stopped before it had applied all that it received"
        else:
            continue
        raise Hidden(
            f"The source is a replica {why}, so it may lack some of its primary's rows.",
            f"Use the primary. Or see SHOW {word} STATUS, run START {word}, and let it catch up."
            f" If it has taken its primary's place, run this on it:  STOP {word}; RESET {word} ALL;",
        )


def _channels(connection: Connection, word: str) -> list[dict[str, Any]]:
    """List what the server replicates from, with MySQL's present names for the fields."""
    statement = "SHOW ALL REPLICAS STATUS" if connection.mariadb else f"SHOW {word} STATUS"
    with ignoring(NO_PRIVILEGE):
        return [
            {key.replace("Master", "Source").replace("Slave", "Replica"): row[key] for key in row}
            for row in connection.records(statement)
        ]
    # Only MariaDB has this, and it is zero on a server that has had no primary since it started.
    period = connection.execute("SHOW GLOBAL STATUS LIKE 'Slave_heartbeat_period'")
    if connection.mariadb and any(float(seconds) for _, seconds in period):
        raise Hidden(
            f"The source is or has been a replica, and {connection.account} may not see"
            " whether it has caught up.",
            f"Run:  GRANT SLAVE MONITOR ON *.* TO {connection.account};",
        )
    return []


def _require_lone_primary(connection: Connection) -> None:
    if is_replica(connection):
        raise Hidden(
            "The source is a replica, which cannot show the transactions open on its primary.",
            "Use the primary. Or stop the primary's writers, let the replica apply all that they"
            f" wrote, and run this on the replica:  STOP {replica_keyword(connection)};",
        )
    nodes = connection.execute("SHOW GLOBAL STATUS LIKE 'wsrep_cluster_size'")
    if any(int(count) > 1 for _, count in nodes):
        raise Hidden(
            "The source is a Galera node, which cannot show the transactions open on the others.",
            "It can once it is the only node that is running.",
        )


def _innodb_transactions(connection: Connection) -> list[Transaction]:
    """The connection must be in an InnoDB transaction."""
    denied = Hidden(
        f"In the source, {connection.account} may not see open transactions.",
        f"Run:  GRANT PROCESS ON *.* TO {connection.account};",
    )
    for _ in range(_TRIES):
        with raising(denied, NO_PRIVILEGE):
            found = connection.execute(_TRANSACTIONS.format(mark=uuid4().hex))
        # The server caches the list until nobody has read it for 0.1 s. A fresh one shows this query.
        if any(own and fresh for _, own, fresh, *_ in found):
            return [Transaction(*rest) for _, own, _, *rest in found if not own]
        sleep(_CACHE_SECONDS)
    raise Hidden(
        "The source's list of open transactions is stale: another client reads it without pause.",
        "Stop whatever reads information_schema.innodb_trx over ten times a second.",
    )


def is_replica(connection: Connection) -> bool:
    """On MySQL, this is False for an account without PROCESS."""
    settings = dict(connection.execute(_CLUSTER))
    # An Aurora reader shares its writer's storage, and has no replication threads.
    if settings["innodb_read_only"] == "ON":
        return True
    if connection.mariadb:
        status = connection.execute("SHOW GLOBAL STATUS LIKE 'Slaves_running'")
        return any(int(count) for _, count in status)
    # Every member of a group has such threads, even the only one that takes writes.
    if (
        settings.get("group_replication_group_name")
        and settings["group_replication_single_primary_mode"] == "ON"
    ):
        return bool(settings["super_read_only"] == "ON")
    threads = "SELECT 1 FROM information_schema.processlist WHERE user = 'system user'"
    return bool(connection.execute(threads))


def _has_locked_rows(snapshot: Connection, relations: Sequence[Relation]) -> bool:
    """An uncommitted write holds its row's lock, so a scan that locks each row runs into it."""
    if any(each.table.name.is_view for each in relations):
        return True
    share = "LOCK IN SHARE MODE" if snapshot.mariadb else "FOR SHARE"
    with closing(Connection(snapshot.server)) as connection:
        # At this level, the lock on a row that fails the condition is let go at once.
        connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        for name in (each.table.name for each in relations if each.transactional):
            scan = f"SELECT 1 FROM {qualified(name)} USE INDEX () WHERE RAND() < 0 {share} NOWAIT"
            try:
                connection.execute(scan)
            except ServerError as error:
                if error.code != _NOWAIT:
                    raise
                return True
            except SnapshotLost:
                # MariaDB calls it a timeout. If it was the connection that broke, this raises too.
                connection.execute("SELECT 1")
                return True
    return False
