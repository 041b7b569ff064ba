"""Reading the few defaults and checks whose meaning is the same in every engine."""

import re
from collections.abc import Sequence

from transfer.model.structure import Check, Clock, Comparison, Default

_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?"
_CAST = r"""::[\w" ]+(?:\([\d,]+\))?[\w ]*"""
_NOW = r"(?i)(current_timestamp|localtimestamp|now|getdate|sysdatetime|sysdatetimeoffset)(\(\d?\))?"
_UTC_NOW = r"(?i)(getutcdate|sysutcdatetime|utc_timestamp)\(\d?\)"
_TODAY = r"(?i)(current_date|curdate)(\(\))?"


def default(column: str, sql: str) -> Default:
    """`sql` is as the catalog prints it. A string with a backslash is left alone: engines differ."""
    bare = sql.strip()
    while bare.startswith("(") and bare.endswith(")"):
        bare = bare[1:-1].strip()
    if found := re.fullmatch(rf"(?s)N?'((?:[^'\\]|'')*)'(?:{_CAST})?", bare):
        return Default(column, sql, constant=found[1].replace("''", "'"))
    if re.fullmatch(rf"(?i){_NUMBER}|true|false", bare):
        return Default(column, sql, constant=bare.lower())
    for pattern, clock in ((_NOW, Clock.NOW), (_UTC_NOW, Clock.UTC_NOW), (_TODAY, Clock.TODAY)):
        if re.fullmatch(pattern, bare):
            return Default(column, sql, clock=clock)
    return Default(column, sql)


def check(name: str, sql: str, columns: Sequence[str]) -> Check:
    """`columns` are all the table's; any whose name occurs in `sql` is taken to be involved."""
    involved = mentioned(sql, columns)
    by_name = {column.lower(): column for column in involved}
    casts_column = re.search(r"""[\w")]::(integer|bigint)""", sql)
    comparisons = []
    # With only AND left between them, the brackets cannot matter.
    for part in re.split(r"(?i)\s+AND\s+", re.sub(r"::(?:numeric|integer|bigint)|[()]", " ", sql)):
        found = re.fullmatch(
            rf"""\s*["`[]?(\w+)["`\]]?\s*(<=|>=|<>|<|>|=)\s*'?({_NUMBER})'?\s*""", part
        )
        if not found or found[1].lower() not in by_name or casts_column:
            return Check(name, involved, sql)
        comparisons.append(Comparison(by_name[found[1].lower()], found[2], found[3]))
    return Check(name, involved, sql, tuple(comparisons))


def mentioned(sql: str, columns: Sequence[str]) -> tuple[str, ...]:
    """This errs towards too many: a name with quotes or brackets in it always counts."""
    return tuple(
        name
        for name in columns
        if re.search(r"""["`\]']""", name) or re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", sql)
    )
