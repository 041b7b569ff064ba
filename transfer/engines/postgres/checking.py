"""Writing rows that need a check which COPY would not make.

They go through a temporary table. The values that the target generates are then held to the source's,
and deferrable keys, which a session that disables triggers does not enforce, are searched for clashes.
"""

from collections.abc import Iterable

from transfer.arrow import values
from transfer.engines.postgres.catalog import Relation
from transfer.engines.postgres.copy.stream import copy_in
from transfer.engines.postgres.driver.connection import Connection
from transfer.engines.postgres.driver.literals import literal
from transfer.engines.postgres.schema import generated
from transfer.engines.sql.dialect import qualified, quote
from transfer.errors import Failed
from transfer.model.tables import Column, Table

_DEFERRABLE = """
    SELECT conname, conrelid::regclass::text, coalesce(pg_get_expr(indpred, indrelid), 'true'),
           to_jsonb(i) ->> 'indnullsnotdistinct' = 'true',
           ARRAY(SELECT ARRAY[pg_get_indexdef(indexrelid, n, true), (
                     SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
                     FROM pg_operator WHERE oid = conexclop[n])]
                 FROM generate_series(1, indnkeyatts) n)
    FROM pg_constraint JOIN pg_index i ON indexrelid = conindid
    WHERE conrelid = ANY(?::oid[]) AND condeferrable AND contype IN ('p', 'u', 'x')"""


def copy_checked(
    connection: Connection,
    relation: Relation,
    table: Table,
    form: str,
    blocks: Iterable[bytes],
    deferrable: bool,
) -> tuple[int, int]:
    """Returns the rows and the bytes that were sent."""
    columns = [relation.table.column(column.name) for column in table.columns]
    incoming = f"pg_temp._transfer_incoming_{relation.oid}"
    connection.execute(
        f"CREATE TEMPORARY TABLE IF NOT EXISTS {incoming} ON COMMIT DROP"
        f" AS SELECT {_names(columns)} FROM {relation.sql} LIMIT 0"
    )
    sent = copy_in(connection, f"COPY {incoming} FROM STDIN (FORMAT {form})", blocks)
    addresses = _insert(connection, table, columns, incoming, deferrable)
    connection.execute(f"TRUNCATE {incoming}")
    if addresses:
        _check_deferrable(connection, relation, addresses)
    return sent


def _insert(
    connection: Connection, table: Table, columns: list[Column], incoming: str, deferrable: bool
) -> str | None:
    """Returns the rows' addresses, if the table has `deferrable` keys."""
    computed = [column for column in columns if column.generated]
    stored = _names(column for column in columns if not column.generated)
    key = [name for name in table.key if name in (column.name for column in columns)]
    naming = [f'{quote(name)}::text COLLATE "C"' for name in key] or [f"md5(ROW({stored})::text)"]
    texts = ", ".join(f'{quote(column.name)}::text COLLATE "C"' for column in computed)
    ours, theirs = (
        f"SELECT ARRAY[{', '.join(naming)}], _transfer_n, _transfer_value FROM {rows},"
        f" unnest(ARRAY[{texts}]::text[]) WITH ORDINALITY computed (_transfer_value, _transfer_n)"
        for rows in (incoming, "written")
    )
    into = f"{qualified(table.name)} ({stored})" if stored else qualified(table.name)
    [(addresses, row, number)] = connection.execute(
        f"WITH written AS (INSERT INTO {into} OVERRIDING SYSTEM VALUE"
        f" SELECT {stored} FROM {incoming} RETURNING ctid, {_names(columns)})"
        f" SELECT (SELECT array_agg(ctid)::text FROM written WHERE {deferrable}), row, number"
        f" FROM (SELECT) one LEFT JOIN ({ours} EXCEPT ALL {theirs} LIMIT 1) d (row, number) ON true"
    )
    if number:
        named = ", ".join(f"{name} = {value}" for name, value in zip(key, row, strict=False))
        raise _miscomputed(table, computed[number - 1], named)
    return str(addresses) if addresses else None


def _miscomputed(table: Table, column: Column, key: str) -> Failed:
    name = quote(column.name)
    change = f"ALTER COLUMN {name} DROP EXPRESSION"
    if generated.is_virtual(column):
        change = f"DROP COLUMN {name}, ADD COLUMN {name} {column.declared}"
    return values.miscomputed(table, [column], key, f"ALTER TABLE {qualified(table.name)} {change}")


def _check_deferrable(connection: Connection, relation: Relation, addresses: str) -> None:
    # The lock is held until the commit, so that of two writers the second sees the rows of the first.
    connection.execute(
        f"SELECT pg_advisory_xact_lock(hashtext('_transfer_keys'), {relation.oid}::oid::int)"
    )
    constraints = connection.execute(_DEFERRABLE, [[*relation.leaves]])
    for name, leaf, where, nulls_clash, parts in constraints:
        keys = ", ".join(f"{sql} AS _transfer_{n}" for n, (sql, _) in enumerate(parts))
        clashes = []
        for n, (sql, operator) in enumerate(parts):
            nulls = f" OR ({sql}) IS NULL AND _transfer_{n} IS NULL" if nulls_clash else ""
            clashes.append(f"(({sql}) {operator or '='} _transfer_{n}{nulls})")
        found = connection.execute(
            f"SELECT ROW({', '.join(f'_transfer_{n}' for n in range(len(parts)))})::text"
            f" FROM (SELECT ctid AS _transfer_row, {keys} FROM ONLY {leaf}"
            f"       WHERE ctid = ANY({literal(addresses)}::tid[]) AND ({where})) written"
            f" WHERE EXISTS (SELECT FROM ONLY {leaf} WHERE ctid <> _transfer_row AND ({where})"
            f"               AND {' AND '.join(clashes)} OFFSET 0) LIMIT 1"
        )
        if found:
            raise Failed(
                f'Two rows clash under the target\'s constraint "{name}"',
                "Correct the rows or drop the constraint, then run the command again.",
                found[0][0],
            )


def _names(columns: Iterable[Column]) -> str:
    return ", ".join(quote(column.name) for column in columns)
