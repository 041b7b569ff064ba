"""Which tables a feed can name rows of, and which must be compared instead."""

import re
from collections.abc import Iterable
from dataclasses import replace

from transfer.model.plan import TablePlan
from transfer.model.tables import Table

# The last two are DuckDB's and SQLite's short forms of a subquery.
_OTHER_TABLE = re.compile(r"\b(select|table)\b|\(\s*from\b|\bin\s+[\w\"`\[]", re.I)
_CALL = re.compile(r"([\w.$\"`\[\]]+)\s*\(")
_OF_THE_ROW = re.compile(
    "and|or|not|in|any|all|some|between|like|when|then|else|case|from|as"
    "|cast|convert|try_cast|n?(var)?char|decimal|numeric|date|datetime2?|timestamp"
    "|coalesce|nullif|isnull|ifnull|i?if|greatest|least|abs|mod|round|floor|ceil|ceiling|sign"
    "|lower|upper|len|(char_)?length|[lr]?trim|left|right|substr|substring|replace|concat"
    "|starts_with|instr|charindex|extract|year|month|day|date_?part|date_trunc|strftime",
    re.I,
)


def followed(plans: Iterable[TablePlan]) -> list[Table]:
    """As a feed is given them."""
    return [replace(p.source, key=p.fit.shaped.key) for p in plans if not p.source.name.is_view]


def beyond_feeds(plan: TablePlan) -> str | None:
    """Why its rows can change although it is not written to."""
    if plan.source.name.is_view:
        return "it is a view"
    return beyond_the_row(plan.fit.shaped.where or "")


def beyond_the_row(where: str) -> str | None:
    if _OTHER_TABLE.search(where):
        return "its filter reads other tables"
    if unknown := [name for name in _CALL.findall(where) if not _OF_THE_ROW.fullmatch(name)]:
        return f"its filter calls {unknown[0]}, which might read other tables"
    return None


def cost(plan: TablePlan, from_feed: str | None) -> str | None:
    """For `plan` to show."""
    if why := beyond_feeds(plan):
        return f"is compared in every round, since {why}"
    if from_feed or not plan.fit.shaped.key:
        return f"{from_feed or 'has no key'}, so its changes are found by scanning it"
    return None
