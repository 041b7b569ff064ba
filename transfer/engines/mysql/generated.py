"""Which generated columns another server would compute alike.

A new table has its own character set and collation, and is filled by a session in UTC.
"""

import re
from dataclasses import replace

from transfer.engines.meanings import mentioned
from transfer.model.tables import Column, Table
from transfer.model.types import Kind

_QUOTED = r"`(?:[^`]|``)*`|(?:_\w+)?'(?:[^'\\]|\\.|'')*'"
# What neither compares text nor looks at its bytes.
_BLIND = (
    r"(?i)\b(as|stored|virtual|concat(_ws)?|left|right|substr(ing)?|[lr]?trim|char_length|coalesce"
    r"|ifnull|[lu]case|lower|upper|reverse|json_(extract|unquote|value))\b|[\s\d(),.+*/-]"
)


def portable(table: Table) -> Table:
    """The other generated columns become ordinary ones, whose values are copied."""
    columns = (c if is_portable(table, c) else replace(c, generated=None) for c in table.columns)
    return replace(table, columns=tuple(columns))


def is_portable(table: Table, column: Column) -> bool:
    if not (sql := column.generated):
        return True
    used = [table.column(name) for name in mentioned(sql, [c.name for c in table.columns])]
    # The catalog prints "?" for a character that it cannot hold.
    if "?" in sql or any(each.type.kind is Kind.TIMESTAMPTZ for each in used):
        return False
    collated = any(" COLLATE " in each.declared for each in used)
    return not (collated and re.sub(_BLIND, "", re.sub(_QUOTED, " ", sql)))
