"""Cutting a table into chunks, and naming a chunk's rows in SQL."""

from collections.abc import Sequence
from dataclasses import replace

from transfer.engines.dialect import quote
from transfer.engines.postgres.catalog import Relation
from transfer.engines.postgres.connection import Connection, literal
from transfer.engines.splitting import even_bounds
from transfer.engines.values import MOST_INTERVAL_HOURS
from transfer.errors import Failed
from transfer.model.limits import MOST_ROW_BYTES
from transfer.model.tables import Bound, Size, Span, Split, Table
from transfer.model.types import Kind

_SAMPLE_PAGES = 300
_WIDE_ROW_BYTES, _WIDE_CHUNK_BYTES = 16 << 10, 24 << 20
_UNBOUNDED = (Kind.TEXT, Kind.BINARY, Kind.JSON, Kind.OTHER)
_SURVEY_BYTES = 4 << 20
_SCATTERED_BYTES = 128 << 20
_SCATTERED = """
    SELECT 1 FROM pg_stats
    WHERE (schemaname, tablename, attname) = (?, ?, ?) AND abs(correlation) < 0.5"""
_TOO_LATE = "{0} >= '294247-01-10' AND isfinite({0})"
_EXTREME = {
    **dict.fromkeys(
        (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ), "{0} < '0001-01-01' OR {0} >= '10000-01-01'"
    ),
    Kind.TIME: "{0} = '24:00'",
    Kind.FLOAT: "abs({0}) >= 'Infinity' OR ({0} = 0 AND {0}::text = '-0')",
}
_ODD = {
    Kind.DECIMAL: "{0} = 'NaN'",
    Kind.TIMESTAMP: _TOO_LATE,
    Kind.TIMESTAMPTZ: _TOO_LATE,
    Kind.INTERVAL: f"NOT isfinite({{0}}) OR abs(date_part('hour', {{0}})) > {MOST_INTERVAL_HOURS}",
}
_PAGES = """
    SELECT coalesce(sum(pages), 0)::int8, coalesce(max(pages), 0), coalesce(sum(bytes), 0)::int8,
           sum(reltuples / nullif(relpages, 0) * pages) FILTER (WHERE pages > 0),
           bool_and(reltuples > 0 AND relpages * 2 > pages) FILTER (WHERE pages > 0)
    FROM (SELECT reltuples, relpages, pg_table_size(oid) AS bytes,
                 pg_relation_size(oid) / current_setting('block_size')::int AS pages
          FROM pg_class WHERE oid = ANY(?::oid[])) leaves"""


def rows_of(relation: Relation, spans: Sequence[Span], where: str | None = None) -> str:
    """What follows FROM. It always ends in a condition, so that more can be added with AND."""
    either = " OR ".join(_condition(relation, span) for span in spans)
    either = f"({either}) AND {where}" if where else either
    if relation.kind != "p":
        return f"{relation.sql} WHERE ({either})"
    # ATTACH PARTITION is not held off by our lock, and would bring rows that the snapshot can see.
    leaves = ",".join(map(str, relation.leaves))
    return f"{relation.sql} WHERE ({either}) AND tableoid = ANY('{{{leaves}}}')"


def _condition(relation: Relation, span: Span) -> str:
    key = ", ".join(map(quote, span.by)) or "ctid"
    types = [relation.table.column(name).native for name in span.by] or ["tid"]

    def value(bound: Bound) -> str:
        return ", ".join(f"{literal(text)}::{t}" for text, t in zip(bound, types, strict=True))

    sides = ((">=", span.low), ("<", span.high))
    return " AND ".join(f"({key}) {op} ({value(bound)})" for op, bound in sides if bound) or "true"


def surveyed(connection: Connection, relation: Relation, size: Size) -> Table:
    """Marks the columns that hold odd or extreme values.

    A large table is only sampled: reading it twice would cost more than most such columns do.
    """
    table = relation.table
    # A result has room for 1,664 columns.
    asked = [c for c in table.columns if c.native and c.type.kind in _ODD | _EXTREME][:800]
    if not asked or relation.kind == "v":
        return table
    tests = ", ".join(
        f"bool_or({kinds.get(c.type.kind, 'false').format(quote(c.name))})"
        for c in asked
        for kinds in (_ODD, _EXTREME)
    )
    share = min(100, 100 * _SURVEY_BYTES / max(size.bytes, 1))
    [found] = connection.execute(
        f"SELECT {tests} FROM {relation.sql} TABLESAMPLE SYSTEM ({share}) REPEATABLE (0)"
    )
    marked = {
        column.name: replace(column, odd=bool(odd), extreme=bool(extreme))
        for column, odd, extreme in zip(asked, found[::2], found[1::2], strict=True)
    }
    return replace(table, columns=tuple(marked.get(c.name, c) for c in table.columns))


def estimate(connection: Connection, relation: Relation) -> Size:
    if relation.kind == "v":
        [([explained],)] = connection.execute(f"EXPLAIN (FORMAT JSON) SELECT * FROM {relation.sql}")
        guess = explained["Plan"]
        return Size(int(guess["Plan Rows"]), int(guess["Plan Rows"] * guess["Plan Width"]))
    pages, _, size, rows, analyzed = connection.ask(_PAGES, [list(relation.leaves)])[0]
    if not analyzed or pages <= _SAMPLE_PAGES:
        share = min(1, _SAMPLE_PAGES / max(pages, 1))
        sample = f"SELECT count(*) FROM {relation.sql} TABLESAMPLE SYSTEM ({share * 100})"
        rows = connection.execute(sample)[0][0] / share
    return Size(round(rows), size)


def split(connection: Connection, relation: Relation, size: Size, chunk_rows: int) -> Split:
    if relation.kind == "v":
        return Split()
    by_rows = _by_rows(connection, relation, size, chunk_rows)
    toasted = (
        "SELECT 1 FROM pg_class WHERE oid = ANY(?::oid[]) AND pg_relation_size(reltoastrelid) > 0"
    )
    if connection.ask(toasted, [list(relation.leaves)]):
        return _between_wide_rows(connection, relation, by_rows)
    return by_rows


def _between_wide_rows(connection: Connection, relation: Relation, by_rows: Split) -> Split:
    """More bounds, so that no chunk is huge wherever the wide rows lie. No value is fetched for it."""
    table = relation.table
    key = ", ".join(map(quote, by_rows.by)) or "ctid"
    types = [table.column(name).native for name in by_rows.by] or ["tid"]
    parts = [f"k{i}" for i in range(len(types))]
    sizes = dict.fromkeys((Kind.TEXT, Kind.BINARY), "octet_length")
    width = " + ".join(
        f"coalesce({sizes.get(c.type.kind, 'pg_column_size')}({quote(c.name)}), 0)::int8"
        for c in table.columns
        if c.type.kind in _UNBOUNDED
    )
    if not width:
        return by_rows
    names, order, known = ", ".join(parts), ", ".join(f"u.{part}" for part in parts), ""
    if by_rows.bounds:
        typed = ", ".join(f"{part}::{t}" for part, t in zip(parts, types, strict=True))
        listed = ", ".join(f"({', '.join(map(literal, bound))})" for bound in by_rows.bounds)
        known = f" UNION ALL SELECT {typed}, 0 FROM (VALUES {listed}) v ({names})"
    rows = connection.execute(f"""
        SELECT max(own), {", ".join(f"u.{part}::text" for part in parts)} FROM (
            SELECT {names}, own FROM (
                SELECT {key}, {width}, sum({width}) OVER (ORDER BY {key})::int8
                FROM {relation.sql} WHERE {width} > {_WIDE_ROW_BYTES}) w ({names}, own, so_far)
            WHERE (so_far - own) / {_WIDE_CHUNK_BYTES} < so_far / {_WIDE_CHUNK_BYTES}{known}) u
        GROUP BY {order} ORDER BY {order}""")
    # A row that is wider than a chunk is always a bound.
    if too_wide := [bound for own, *bound in rows if own > MOST_ROW_BYTES]:
        raise Failed(
            f"In {table.name}, the row at ({key}) = ({', '.join(too_wide[0])})"
            " is over the 1,000 MiB that a row may be.",
            "Leave the table out with --exclude, or shorten that row.",
        )
    return Split(by_rows.by, tuple(row[1:] for row in rows))


def _scattered(connection: Connection, relation: Relation, size: Size) -> bool:
    """Whether reading in the key's order would fetch a page for each row, as random UUIDs do."""
    # A feed has to know which chunk a changed key is in, which a page cannot say.
    if size.bytes < _SCATTERED_BYTES or connection.server.options.followed:
        return False
    name = relation.table.name
    return bool(connection.execute(_SCATTERED, [name.schema, name.name, relation.table.key[0]]))


def _by_rows(connection: Connection, relation: Relation, size: Size, chunk_rows: int) -> Split:
    table = relation.table
    # Other types' operators depend on the search path, and an enum's labels can be renamed.
    if not table.key or not all(table.column(name).native for name in table.key):
        return _by_page(connection, relation, size, chunk_rows)
    if _scattered(connection, relation, size):
        return _by_page(connection, relation, size, chunk_rows)
    key = ", ".join(map(quote, table.key))
    if len(table.key) == 1 and table.column(table.key[0]).type.kind is Kind.INTEGER:
        low, high = connection.execute(f"SELECT min({key}), max({key}) FROM {relation.sql}")[0]
        bounds = even_bounds(low or 0, high or 0, size.rows, chunk_rows)
        if bounds is not None:
            return Split(table.key, bounds)
    # The whole walk along the index is one query, so a slow link does not multiply it.
    parts = [f"k{i}" for i in range(len(table.key))]
    step = f"ORDER BY {key} OFFSET {chunk_rows} LIMIT 1"
    rows = connection.execute(f"""
        WITH RECURSIVE bounds (n, {", ".join(parts)}) AS (
            (SELECT 1, {key} FROM {relation.sql} {step})
          UNION ALL
            SELECT b.n + 1, next.* FROM bounds b, LATERAL (
                SELECT {key} FROM {relation.sql} t
                WHERE ({key}) >= ({", ".join(f"b.{part}" for part in parts)}) {step}) next)
        SELECT {", ".join(f"{part}::text" for part in parts)} FROM bounds ORDER BY n""")
    return Split(table.key, tuple(rows))


def _by_page(connection: Connection, relation: Relation, size: Size, chunk_rows: int) -> Split:
    longest = page_count(connection, relation)
    return page_split(longest, max(1, longest * chunk_rows // max(size.rows, 1)))


def page_count(connection: Connection, relation: Relation) -> int:
    """Of its longest partition."""
    pages: int = connection.ask(_PAGES, [list(relation.leaves)])[0][1]
    return pages


def page_split(pages: int, step: int) -> Split:
    return Split((), tuple((f"({page},0)",) for page in range(step, pages, step)))


def page_slices(connection: Connection, relation: Relation, most: int) -> list[str]:
    """Conditions that share a scan of the table between at most this many connections."""
    longest = page_count(connection, relation)
    slices = page_split(longest, max(4096, -(-longest // most)))
    return [_condition(relation, slices.span(number)) for number in range(slices.chunks)]
