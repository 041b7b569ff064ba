"""Watermark columns, and the transactions that could still commit behind one."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from transfer.engines.mssql import types
from transfer.engines.mssql.chunks import Rows
from transfer.engines.mssql.database import Database
from transfer.engines.mssql.driver.connection import Connection
from transfer.engines.mssql.quoting import quote
from transfer.engines.mssql.relations import Relation
from transfer.engines.sql.watermark import not_future
from transfer.errors import Failed, Hidden
from transfer.model.tables import Span

_CLOCKS = dict.fromkeys(("date", "smalldatetime", "datetime", "datetime2"), "SYSDATETIME()")
_CLOCKS["datetimeoffset"] = "SYSDATETIMEOFFSET()"

_SESSIONS = """FROM sys.dm_tran_session_transactions t
    JOIN sys.dm_exec_sessions s ON s.session_id = t.session_id
    WHERE s.database_id = DB_ID() AND s.session_id <> @@SPID"""
# The first query misses a transaction that has not used the database yet, and the second a statement
# that commits by itself. Type 3 is the server's own.
_OPEN = (
    """SELECT transaction_id FROM sys.dm_tran_database_transactions
    WHERE database_id = DB_ID() AND database_transaction_type <> 3
      AND transaction_id <> CURRENT_TRANSACTION_ID()""",
    f"SELECT t.transaction_id {_SESSIONS}",
)
_WRITE_LOCKS = """
    SELECT request_session_id, resource_associated_entity_id FROM sys.dm_tran_locks
    WHERE resource_database_id = DB_ID() AND resource_type = 'OBJECT'
      AND request_mode IN ('IX', 'SIX', 'UIX', 'X', 'BU') AND request_session_id <> @@SPID"""


def lowest_open(connection: Connection) -> str:
    """Return the rowversion below which every one has committed."""
    stamp = types.to_text(types.parse("binary(8)"), "MIN_ACTIVE_ROWVERSION()")
    return str(connection.scalar(f"SELECT {stamp}"))


def max_value(rows: Rows, column: str) -> str | None:
    sql, name = rows.relation.type_of(column), quote(column)
    if now := _CLOCKS.get(sql.base):
        rows = rows.within(Span(), not_future(name, now))
    found = rows.first([f"TOP (1) {types.to_text(sql, name)}"], f" ORDER BY {name} DESC")
    return found[0] if found else None


def open_transactions(connection: Connection, database: Database) -> frozenset[str]:
    with _needing_server_state(database):
        return frozenset(str(number) for query in _OPEN for (number,) in connection.execute(query))


def writers(
    connections: Sequence[Connection], database: Database, relations: Collection[Relation]
) -> list[str]:
    """`connections` are the snapshot's own."""
    names, main = {relation.id: relation.table.name for relation in relations}, connections[0]
    with _needing_server_state(database):
        found = [
            f"session {session} has an open transaction that has written to {names[table]}"
            for session, table in sorted(set(main.execute(_WRITE_LOCKS)))
            if table in names
        ]
        # A write to a memory-optimized table takes no lock, and one beneath a view takes none on it.
        if unlocked := [r.table.name for r in relations if r.in_memory or not r.is_table]:
            own = {each.scalar("SELECT @@SPID") for each in connections}
            sessions = {number for (number,) in main.execute(f"SELECT s.session_id {_SESSIONS}")}
            found += [
                f"session {session} has an open transaction, which may have written to {unlocked[0]}"
                for session in sorted(sessions - own)
            ]
    return found


@contextmanager
def _needing_server_state(database: Database) -> Iterator[None]:
    if database.is_replica:
        summary = "The source is a replica, which does not show the primary's open transactions."
        raise Hidden(summary, "Connect to the primary.")
    try:
        yield
    except Failed as error:
        grant = f"In master:  GRANT VIEW SERVER STATE TO {quote(database.login)};"
        if database.is_azure_database:
            grant = f"GRANT VIEW DATABASE STATE TO {quote(database.user)};"
        summary = "This login cannot see the source's open transactions"
        raise Hidden(summary, grant, error.said) from None
