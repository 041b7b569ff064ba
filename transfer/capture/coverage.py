"""Which tables a feed can name rows of, and which must be compared instead."""

from collections.abc import Iterable
from dataclasses import replace

from transfer.model.plan import TablePlan
from transfer.model.tables import Table


def followed(plans: Iterable[TablePlan]) -> list[Table]:
    """As a feed is given them."""
    return [replace(p.source, key=p.fit.shaped.key) for p in plans if not p.source.name.is_view]


def beyond_feeds(plan: TablePlan, engine: str) -> str | None:
    """Why its rows can change although it is not written to. `engine` is the source's."""
    if plan.source.name.is_view:
        return "it is a view"
    if not (where := plan.fit.shaped.where):
        return None
    # Imported here, since the parser takes long to load.
    from transfer.engines.sql.filters import beyond_the_row

    return beyond_the_row(where, engine, plan.source.columns)


def cost(plan: TablePlan, from_feed: str | None, engine: str) -> str | None:
    """For `plan` to show."""
    if why := beyond_feeds(plan, engine):
        return f"is compared in every round, since {why}"
    if from_feed or not plan.fit.shaped.key:
        return f"{from_feed or 'has no key'}, so its changes are found by scanning it"
    return None
