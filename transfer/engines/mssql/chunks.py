"""Cutting a table into ranges, and the SQL that means one range's rows."""

from dataclasses import dataclass

from transfer.engines.mssql import types
from transfer.engines.mssql.driver.connection import Connection
from transfer.engines.mssql.quoting import quote
from transfer.engines.mssql.relations import Relation
from transfer.engines.sql.splitting import even_bounds, walk_bounds
from transfer.model.tables import Bound, Size, Span, Split
from transfer.model.types import Kind

# A table with no key is cut by a hash of each row, so every chunk costs a scan of it.
_MAX_SCANS = 16
_BUCKETS = 65_521
_MAX_HASHED_COLUMNS = 32


@dataclass(frozen=True)
class Rows:
    sql: str
    """FROM and WHERE."""
    parameters: tuple[str, ...]


def rows_of(relation: Relation, hints: str, span: Span, only: str | None = None) -> Rows:
    conditions = [only] if only else []
    parameters: list[str] = []
    for bound, is_low in ((span.low, True), (span.high, False)):
        if bound and span.by:
            condition, used = _compare_key(relation, span.by, bound, is_low, inline=bool(only))
            conditions.append(condition)
            parameters += used
        elif bound:
            conditions.append(f"{_bucket(relation)} {'>=' if is_low else '<'} {int(bound[0])}")
    hinted = f" WITH ({hints})" if hints else ""
    where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
    return Rows(f"FROM {relation.sql}{hinted}{where}", tuple(parameters))


def _compare_key(
    relation: Relation, by: tuple[str, ...], bound: Bound, is_low: bool, inline: bool
) -> tuple[str, list[str]]:
    """T-SQL cannot compare tuples. Each part leads with a plain range, which an index can seek."""
    # Beside a user's filter nothing is bound, so no driver can take a ? in it for a parameter.
    text, own = (f"0x{bound[0].encode('utf-16-le').hex()}", []) if inline else ("?", [bound[0]])
    # A bound of any other type would be compared in another order than the key's own.
    value = types.from_text(relation.type_of(by[0]), f"CONVERT(nvarchar(4000), {text})")
    column = quote(by[0])
    if len(by) == 1:
        return f"{column} {'>=' if is_low else '<'} {value}", own
    rest, used = _compare_key(relation, by[1:], bound[1:], is_low, inline)
    side = ">" if is_low else "<"
    condition = f"({column} {side}= {value} AND ({column} {side} {value} OR {rest}))"
    return condition, [*own, *own, *used]


def _hashed(relation: Relation) -> list[str]:
    """Not computed columns, which may read differently each time."""
    names = [c.name for c in relation.table.columns if c.name not in relation.generated]
    return [name for name in names if _is_comparable(relation.type_of(name))][:_MAX_HASHED_COLUMNS]


def _is_comparable(sql: types.SqlType) -> bool:
    return sql.base != "sql_variant" and (sql.width is not None or sql.name.endswith("(max)"))


def _bucket(relation: Relation) -> str:
    # Multiplied, because the checksums of small numbers are small.
    checksum = f"BINARY_CHECKSUM({', '.join(map(quote, _hashed(relation)))})"
    return f"ABS(CONVERT(bigint, ISNULL({checksum}, 0)) * 40503) % {_BUCKETS}"


def split(
    connection: Connection, relation: Relation, hints: str, size: Size, chunk_rows: int
) -> Split:
    if not relation.is_table:
        # Each chunk would run the whole view again, and it need not give the same rows twice.
        return Split()
    by = relation.table.key
    if not by or not all(_is_comparable(relation.type_of(name)) for name in by):
        chunks = min(-(-size.rows // chunk_rows), _MAX_SCANS) if _hashed(relation) else 1
        return Split((), tuple((str(_BUCKETS * n // chunks),) for n in range(1, chunks)))

    order = ", ".join(map(quote, by))
    if len(by) == 1 and relation.table.column(by[0]).type.kind is Kind.INTEGER:
        rows = rows_of(relation, hints, Span())
        ends = f"SELECT MIN({order}), MAX({order}) {rows.sql}"
        low, high = connection.execute(ends, rows.parameters)[0]
        if (bounds := even_bounds(low or 0, high or 0, size.rows, chunk_rows)) is not None:
            return Split(by, bounds)

    texts = ", ".join(types.to_utf_16(relation.type_of(name), quote(name)) for name in by)
    skip = f"ORDER BY {order} OFFSET {chunk_rows} ROWS FETCH NEXT 1 ROWS ONLY"

    def following(last: Bound | None) -> Bound | None:
        rows = rows_of(relation, hints, Span(by, last))
        found = connection.execute(f"SELECT {texts} {rows.sql} {skip}", rows.parameters)
        try:
            return tuple(text.decode("utf-16-le") for text in found[0]) if found else None
        except UnicodeDecodeError:
            # No text stands for this key, and a near one may sort before it. The rest is one chunk.
            return None

    return Split(by, walk_bounds(following))
