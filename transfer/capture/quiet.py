"""Proof, for a cutover, that the source is not being written to. Nothing here writes to the target."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from transfer.capture import coverage
from transfer.capture import feed as feeding
from transfer.capture.watermark import WatermarkFeed
from transfer.engines.contracts.feed import ListsWriters
from transfer.engines.contracts.source import Snapshot
from transfer.errors import Hidden
from transfer.ledger.state import LedgerState
from transfer.model.tables import TableName
from transfer.resuming.check import chooser, proved, suspect
from transfer.runtime.recorder import Context
from transfer.safety.reasons import still_writing


def require_no_writers(context: Context, state: LedgerState) -> None:
    """Asked before a search for committed writes, so that none commits unseen between the two."""
    with _new_view(context, state) as snapshot:
        try:
            writers = snapshot.writers() if isinstance(snapshot, ListsWriters) else []
        except Hidden as hidden:
            before = "A cutover must see that no write is still uncommitted. "
            raise Hidden.wrapping(hidden, before) from None
    if writers:
        raise still_writing(writers)


def require_quiet_log(context: Context, state: LedgerState) -> None:
    assert state.watermark
    require_no_writers(context, state)
    if not context.feed.has_changes():
        return
    with _new_view(context, state) as snapshot:
        plans = [table.plan for table in state.tables]
        changes = feeding.read(context, snapshot, plans, state.watermark.position).changes
        if changes.transactions:
            raise still_writing([f"the latest transaction was {changes.last_transaction}"])
        if named := changes.tables - changes.compare.keys():
            raise still_writing([f"rows of {name} changed" for name in sorted(named)])
        _require_equal(context, snapshot, state, changes.compare)


def require_unchanged(
    context: Context, state: LedgerState, newest: dict[TableName, object]
) -> None:
    """For a job with no log. The evidence in `books` is of the view in which `newest` was found.

    Only another look at every table shows a delete. That takes time, so a quick one comes last.
    """
    with _new_view(context, state) as snapshot:
        _require_equal(context, snapshot, state, {a.plan.source.name for a in state.tables})
    require_no_writers(context, state)
    with _new_view(context, state) as snapshot:
        now = newest_rows(context, snapshot, state)
    if written := [name for name in newest if newest[name] != now[name]]:
        raise still_writing([f"rows of {name} changed" for name in written])


def newest_rows(
    context: Context, snapshot: Snapshot, state: LedgerState
) -> dict[TableName, object]:
    feed, tables = context.feed, coverage.followed(a.plan for a in state.tables)
    return feed.newest_rows(snapshot, tables) if isinstance(feed, WatermarkFeed) else {}


def _require_equal(
    context: Context, snapshot: Snapshot, state: LedgerState, names: Collection[TableName]
) -> None:
    tables = [table for table in state.tables if table.plan.source.name in names]
    if not tables:
        return
    with context.session(write=False) as (session, _):
        doubted = [a for a in tables if not proved(context, snapshot, session, state, a)]
        with context.comparer(None, session) as comparer:
            suspects = (suspect(context, snapshot, table) for table in doubted)
            found = [comparer.compare(each.plan, each.chunks) for each in suspects]
    if any(found):
        raise still_writing([f"{each.name}: {each}" for each in found if each])


@contextmanager
def _new_view(context: Context, state: LedgerState) -> Iterator[Snapshot]:
    context.release_snapshot()
    try:
        snapshot = context.open_snapshot(chooser(state), None)
        if snapshot.evidence.outline != state.evidence.outline:
            raise still_writing(["its tables were altered"])
        yield snapshot
    finally:
        context.release_snapshot()
