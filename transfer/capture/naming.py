"""Which tables a feed can name rows of, and which must be compared instead."""

import re
from collections.abc import Iterable
from dataclasses import replace

from transfer.model.plan import TablePlan
from transfer.model.tables import Table


def followed(plans: Iterable[TablePlan]) -> list[Table]:
    """As a feed is given them."""
    return [replace(p.source, key=p.fit.shaped.key) for p in plans if not p.source.name.is_view]


def beyond_feeds(plan: TablePlan) -> str | None:
    """Why its rows can change although it is not written to."""
    if plan.source.name.is_view:
        return "it is a view"
    if re.search(r"\b(select|table)\b", plan.fit.shaped.where or "", re.I):
        return "its filter reads other tables"
    return None


def cost(plan: TablePlan, from_feed: str | None) -> str | None:
    """For `plan` to show."""
    if why := beyond_feeds(plan):
        return f"is compared in every round, since {why}"
    if from_feed or not plan.fit.shaped.key:
        return f"{from_feed or 'has no key'}, so its changes are found by scanning it"
    return None
