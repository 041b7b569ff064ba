"""A run's feed: choosing it, reading it for an attempt, recording its rounds and letting it go."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

from trackingdb.database import now
from trackingdb.logs import Level
from trackingdb.rounds import mark_released, read_feed
from trackingdb.store import RunRecord, Store
from transfer.capture import coverage
from transfer.capture.apply import Round
from transfer.engines.changes import Changes
from transfer.engines.contracts.base import Options
from transfer.engines.contracts.feed import Feed, FeedPosition, HasLog, RetainsLog, WatermarkColumn
from transfer.engines.contracts.source import Snapshot, Source
from transfer.engines.registry import source_for
from transfer.errors import BadUsage, Failed, Hidden, TransferError
from transfer.failpoints import failpoint
from transfer.job.definition import endpoint_of
from transfer.job.home import home
from transfer.model.plan import Capture, Phase, TablePlan
from transfer.planning.plan import Plan
from transfer.runtime.recorder import Context
from transfer.safety.reasons import Refused


@dataclass(frozen=True)
class FeedBatch:
    """What the feed named, up to a view."""

    changes: Changes
    reached: FeedPosition
    as_of: datetime


def survey(context: Context, snapshot: Snapshot, new: Plan) -> None:
    """Add to a plan the feed's requirements that are not met, and what its rounds will cost."""
    if not context.selection.capture:
        return
    try:
        found = context.feed.check_requirements(snapshot, coverage.followed(new.tables))
        new.warnings += _hidden_transactions(snapshot, context.selection.capture)
    except (Failed, BadUsage, Refused) as error:
        new.problems.append(error)
        return
    new.problems += found.unmet
    for plan in new.tables:
        if cost := coverage.cost(
            plan, found.notes.get(plan.source.name), context.job.source.engine
        ):
            new.costs[plan.name] = cost


def _hidden_transactions(snapshot: Snapshot, capture: Capture) -> list[str]:
    try:
        # Hidden alike, and cheaper to ask for than the writers among them.
        if isinstance(snapshot, WatermarkColumn):
            snapshot.open_transactions()
    except Hidden as hidden:
        effect = "A cutover would fail."
        if capture is Capture.WATERMARK:
            effect = "Every round will compare the tables, and a cutover would fail."
        return ["\n".join(filter(None, [f"{effect} {hidden.message}", hidden.remedy]))]
    return []


def read(
    context: Context, snapshot: Snapshot, plans: Iterable[TablePlan], since: str | None
) -> FeedBatch:
    plans, changes = list(plans), context.new_changes()
    reached = context.feed.read(snapshot, coverage.followed(plans), since, changes)
    for plan in plans:
        if why := coverage.beyond_feeds(plan, context.job.source.engine):
            changes.compare[plan.source.name] = why
    changes.compare |= dict.fromkeys(context.unreliable, "its keys did not find its rows")
    return FeedBatch(changes, reached, context.snapshot_at)


def settle(
    context: Context,
    snapshot: Snapshot,
    reading: FeedBatch,
    done: Round,
    number: int,
    repaired: int = 0,
) -> None:
    """Once the round has committed."""
    failpoint("before-acknowledge")
    # Only now, since the source then discards this part of its log.
    context.feed.acknowledge(reading.reached.position)
    context.unreliable.clear()
    changes, tables, named = reading.changes, done.tables, reading.changes.tables
    context.control.rounds += 1
    context.control.last_transaction = changes.last_transaction or context.control.last_transaction
    compared = {
        (plan := tables[each].plan).name: changes.compare.get(plan.source.name, "it was in doubt")
        for each in done.differences
    }
    summary = f"{done.written:,} rows written, {done.deleted:,} deleted"
    context.log(Level.DETAILED, f"round {number}: {summary}, {len(compared)} tables compared")
    if context.journal:
        row = {
            "number": number,
            "as_of": reading.as_of,
            "seconds": (now() - reading.as_of).total_seconds(),
            "position": reading.reached.shown,
            "source_snapshot": snapshot.evidence.transaction,
            "transactions": changes.transactions,
            "transaction_ids": changes.transaction_ranges,
            "target_transaction": done.transaction,
            "written": done.written,
            "deleted": done.deleted,
            "compared": compared,
        }
        totals = {
            each: (table.repaired.rows, table.bad_values.rejected, table.bad_values.replaced)
            for each, table in tables.items()
            if each in done.differences or table.plan.source.name in named
        }
        state: dict[str, object] = {"held_bytes": reading.reached.held_bytes}
        state |= {"last_transaction": changes.last_transaction} if changes.transactions else {}
        if all(a.plan.source.name in changes.compare for a in tables.values()):
            state["compared_at"] = reading.as_of
        context.journal.add_round(row, totals, state, context.job.settings.keep_rounds, repaired)


def _log_feed(store: Store, record: RunRecord, source: Source | None = None) -> Feed | None:
    """Of a run that may still have something in its source."""
    state = read_feed(store, record.id)
    logged = record.definition["settings"].get("capture") == Capture.LOG
    if not logged or record.phase == Phase.PLAN or (state and state["released"]):
        return None
    if source is None:
        endpoint = endpoint_of("source", record.definition, record.source)
        source = source_for(endpoint, Options(1, 30, home() / "scratch"))
    return source.feed(record.job, record.id) if isinstance(source, HasLog) else None


def _let_go(feed: Feed) -> None:
    try:
        with closing(feed):
            feed.release()
    except TransferError as error:
        if isinstance(feed, RetainsLog):
            statements = feed.manual_cleanup_sql()
            error.message += f"\nThe source keeps its log until this is run there:\n  {statements}"
        raise


def release(store: Store, record: RunRecord, source: Source | None = None) -> None:
    """Give the `source` if it is at hand, since the record has no password."""
    if feed := _log_feed(store, record, source):
        _let_go(feed)
        mark_released(store, record.id)


def release_earlier(context: Context, unknown: Iterable[str]) -> None:
    """The feeds of the runs that this one replaces. `unknown` ones are only in the ledger."""
    job, source = context.job, context.source
    records = {run.id: run for run in context.store.all_runs(job.name)}
    for run in {*records, *unknown} - {context.run}:
        try:
            if record := records.get(run):
                release(context.store, record, source if record.source == str(job.source) else None)
            elif isinstance(source, HasLog):
                _let_go(source.feed(job.name, run))
        except TransferError as error:
            context.control.notes.append(
                f"The feed of an earlier run was left in its source. {error.message}"
            )


def held_bytes(store: Store, record: RunRecord) -> int | None:
    """Asked of the source now, since it matters most when no runner is there to record it."""
    if not (feed := _log_feed(store, record)):
        return None
    with closing(feed):
        return feed.held_bytes() if isinstance(feed, RetainsLog) else None
