"""Looking for values that a column's usual type in another database would not hold."""

from dataclasses import replace

from transfer.arrow.values import MAX_INTERVAL_HOURS
from transfer.engines.postgres.catalog import Relation
from transfer.engines.postgres.driver.connection import Connection
from transfer.engines.sql.dialect import quote
from transfer.model.tables import Size, Table
from transfer.model.types import Kind

_SURVEY_BYTES = 4 << 20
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
    Kind.INTERVAL: f"NOT isfinite({{0}}) OR abs(date_part('hour', {{0}})) > {MAX_INTERVAL_HOURS}",
}


def mark_unusual_columns(connection: Connection, relation: Relation, size: Size) -> Table:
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
