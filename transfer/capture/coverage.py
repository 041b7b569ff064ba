"""Which tables a feed can name rows of, and which must be compared instead."""

from collections.abc import Iterable
from dataclasses import replace

from transfer.model.plan import TablePlan
from transfer.model.tables import Table


def followed(plans: Iterable[TablePlan]) -> list[Table]:
    """List the tables as a feed is given them, each with the key that names its rows."""
    return [replace(p.source, key=p.fit.shaped.key) for p in plans if not p.source.name.is_view]


def beyond_feeds(plan: TablePlan, source_engine: str) -> str | None:
    """Say why the table's rows can change although it is not written to."""
    if plan.source.name.is_view:
        return "it is a view"
    if not (where := plan.fit.shaped.where):
        return None
    # This is imported here, since the parser takes long to load.
    from transfer.engines.sql.filters import beyond_the_row

    return beyond_the_row(where, source_engine, plan.source.columns)


def cost(plan: TablePlan, from_feed: str | None, source_engine: str) -> str | None:
    """Say what the table costs in each round, for `plan` to show."""
    if why := beyond_feeds(plan, source_engine):
        return f"is compared in every round, since {why}"
    if from_feed or not plan.fit.shaped.key:
        return f"{from_feed or 'has no key'}, so its changes are found by scanning it"
    return None
