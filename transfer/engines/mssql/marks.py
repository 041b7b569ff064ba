"""Watermark columns, and the transactions that could still commit behind one."""

from collections.abc import Iterable
from contextlib import suppress

from transfer.engines.mssql import chunks, types
from transfer.engines.mssql.catalog import Relation
from transfer.engines.mssql.connection import Connection, literal, quote
from transfer.errors import Failed
from transfer.model.tables import Span

# A stray date in the future must not carry a mark past every real change. No zone is further ahead.
_LATEST = dict.fromkeys(
    ("date", "smalldatetime", "datetime", "datetime2"), "DATEADD(hour, 14, SYSUTCDATETIME())"
) | {"datetimeoffset": "SYSDATETIMEOFFSET()"}

# The first misses a transaction that has not used the database yet, and the second a statement
# that commits by itself. Type 3 is the server's own.
_OPEN = (
    """SELECT transaction_id FROM sys.dm_tran_database_transactions
    WHERE database_id = DB_ID() AND database_transaction_type <> 3
      AND transaction_id <> CURRENT_TRANSACTION_ID()""",
    """SELECT t.transaction_id FROM sys.dm_tran_session_transactions t
    JOIN sys.dm_exec_sessions s ON s.session_id = t.session_id
    WHERE s.database_id = DB_ID() AND s.session_id <> @@SPID""",
)
_WRITE_LOCKS = """
    SELECT request_session_id, resource_associated_entity_id FROM sys.dm_tran_locks
    WHERE resource_database_id = DB_ID() AND resource_type = 'OBJECT'
      AND request_mode IN ('IX', 'SIX', 'UIX', 'X', 'BU') AND request_session_id <> @@SPID"""


def lowest_open_stamp(connection: Connection) -> str:
    """Every rowversion below it has committed."""
    stamp = types.to_text(types.parse("binary(8)"), "MIN_ACTIVE_ROWVERSION()")
    return str(connection.execute(f"SELECT {stamp}")[0][0])


def highest(connection: Connection, relation: Relation, column: str, hints: str) -> str | None:
    sql, name = relation.type_of(column), quote(column)
    latest = _LATEST.get(sql.base)
    rows = chunks.rows_of(relation, hints, Span(), latest and f"{name} <= {latest}")
    query = f"SELECT TOP (1) {types.to_text(sql, name)} {rows.sql} ORDER BY {name} DESC"
    return next((mark for (mark,) in connection.execute(query, rows.parameters)), None)


def from_mark(relation: Relation, column: str, mark: str) -> str:
    value = types.from_text(relation.type_of(column), literal(mark))
    return f"({quote(column)} >= {value} OR {quote(column)} IS NULL)"


def open_transactions(connection: Connection) -> frozenset[str] | None:
    """None if the login may not see them."""
    with suppress(Failed):
        return frozenset(str(number) for query in _OPEN for (number,) in connection.execute(query))
    return None


def writers(connection: Connection, relations: Iterable[Relation]) -> list[str]:
    """Empty if the login may not see them."""
    names = {relation.id: relation.table.name for relation in relations}
    with suppress(Failed):
        return [
            f"session {session} has an open transaction that has written to {names[table]}"
            for session, table in sorted(set(connection.execute(_WRITE_LOCKS)))
            if table in names
        ]
    return []
