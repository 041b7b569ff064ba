"""Watermark columns, and the transactions that could still commit behind one."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from transfer.engines.mssql import chunks, types
from transfer.engines.mssql.database import (
    Database,
)
from transfer.engines.mssql.driver.connection import Connection
from transfer.engines.mssql.quoting import literal, quote
from transfer.engines.mssql.relations import Relation
from transfer.errors import Failed, Hidden
from transfer.model.tables import Span

# A stray date in the future must not carry a mark past every real change.
_LATEST = dict.fromkeys(("date", "smalldatetime", "datetime", "datetime2"), "SYSDATETIME()")
_LATEST["datetimeoffset"] = "SYSDATETIMEOFFSET()"

_SESSIONS = """FROM sys.dm_tran_session_transactions t
    JOIN sys.dm_exec_sessions s ON s.session_id = t.session_id
    WHERE s.database_id = DB_ID() AND s.session_id <> @@SPID"""
# The first misses a transaction that has not used the database yet, and the second a statement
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


def min_active_rowversion(connection: Connection) -> str:
    """Every rowversion below it has committed."""
    stamp = types.to_text(types.parse("binary(8)"), "MIN_ACTIVE_ROWVERSION()")
    return str(connection.execute(f"SELECT {stamp}")[0][0])


def max_value(connection: Connection, relation: Relation, column: str, hints: str) -> str | None:
    sql, name = relation.type_of(column), quote(column)
    latest = _LATEST.get(sql.base)
    rows = chunks.rows_of(relation, hints, Span(), latest and f"{name} <= {latest}")
    query = f"SELECT TOP (1) {types.to_text(sql, name)} {rows.sql} ORDER BY {name} DESC"
    return next((mark for (mark,) in connection.execute(query, rows.parameters)), None)


def since_filter(relation: Relation, column: str, mark: str) -> str:
    value = types.from_text(relation.type_of(column), literal(mark))
    return f"({quote(column)} >= {value} OR {quote(column)} IS NULL)"


def open_transactions(connection: Connection, database: Database) -> frozenset[str]:
    with _needing_server_state(database):
        return frozenset(str(number) for query in _OPEN for (number,) in connection.execute(query))


def writers(
    connections: Sequence[Connection], database: Database, relations: Collection[Relation]
) -> list[str]:
    """`connections` are the view's own."""
    names, main = {relation.id: relation.table.name for relation in relations}, connections[0]
    with _needing_server_state(database):
        found = [
            f"session {session} has an open transaction that has written to {names[table]}"
            for session, table in sorted(set(main.execute(_WRITE_LOCKS)))
            if table in names
        ]
        # A write to a memory-optimized table takes no lock, and one beneath a view takes none on it.
        if unlocked := [r.table.name for r in relations if r.in_memory or not r.is_table]:
            own = {each.execute("SELECT @@SPID")[0] for each in connections}
            found += [
                f"session {session} has an open transaction, which may have written to {unlocked[0]}"
                for (session,) in sorted(
                    set(main.execute(f"SELECT s.session_id {_SESSIONS}")) - own
                )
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
