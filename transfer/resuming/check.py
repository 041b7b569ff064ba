"""Gather the evidence on a run, take the verdict, and prove the committed rows. The target is only read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from transfer.capture import feed
from transfer.capture.apply import TableToCompare
from transfer.capture.feed import FeedBatch
from transfer.compare.difference import Difference
from transfer.engines.contracts.source import Choose, Snapshot
from transfer.engines.contracts.target import Session
from transfer.job.patterns import check_named, check_sections, named, select, with_other_sections
from transfer.ledger.state import LedgerState, TableState
from transfer.model.plan import Locking, Phase
from transfer.model.tables import Span, TableName
from transfer.planning.altered_tables import altered_tables
from transfer.planning.old_copies import clear_old_copies
from transfer.planning.plan import Plan, chunk_rows, plan, with_structures
from transfer.planning.schema_changes import Alteration
from transfer.resuming.observe import observe_targets
from transfer.runtime.recorder import Context
from transfer.runtime.request import Mode, Request
from transfer.safety.evidence import Observed, Recorded, TargetState
from transfer.safety.reasons import REPAIR, Code, Reason, Refused, already_cut_over, with_one_reload
from transfer.safety.verdict import judge


@dataclass(frozen=True)
class ResumePlan:
    suspects: list[TableToCompare] = field(default_factory=list)
    added: Plan = field(default_factory=Plan)
    """For tables that the source has gained, or that are to be loaded again."""
    tables: list[TableState] = field(default_factory=list)
    """All the others, fitted to the job, the source's structure and the target as they are now."""
    dropped: list[int] = field(default_factory=list)
    """The numbers of the tables that are to be loaded again."""
    alterations: list[Alteration] = field(default_factory=list)
    reading: FeedBatch | None = None


def check(context: Context, session: Session, state: LedgerState, order: Request) -> ResumePlan:
    """Raises `Refused` unless the run can go on."""
    if state.watermark and state.watermark.released:
        raise already_cut_over()
    again = named([table.plan.source.name for table in state.tables], order.reload)
    dropped = [a.plan.number for a in state.tables if a.plan.source.name in again]
    context.newcomers.recall([a.plan for a in state.tables], state.selection, order.reload)
    kept = [a.plan.source.name for a in state.tables if a.plan.number not in dropped]
    selection = with_other_sections(kept, state.selection, context.selection)
    state = replace(state.without(again), selection=selection)
    new_feed = state.needs_new_feed
    try:
        return replace(_check(context, session, state, order, again, new_feed), dropped=dropped)
    except Refused as refusal:
        if not (order.recreate_feed and [r.code for r in refusal.reasons] == [Code.LOG_GONE]):
            raise Refused(with_one_reload(refusal.reasons, order.reload)) from None
    context.close_feed()
    return replace(_check(context, session, state, order, again, True), dropped=dropped)


def _check(
    context: Context,
    session: Session,
    state: LedgerState,
    order: Request,
    again: Sequence[TableName],
    new_feed: bool,
) -> ResumePlan:
    mode, fed = order.mode, state.selection.capture is not None
    left, found, tables = observe_targets(context, session, state, checksum=True)
    doubted = {
        table.plan.number
        for table, then, now in zip(tables, left, found, strict=True)
        if (then.columns, then.totals) != (now.columns, now.totals)
    }
    wanted = fed or state.loading or mode in (Mode.SYNC, Mode.REPAIR_ALL)
    wanted |= mode is Mode.REPAIR and bool(doubted)
    snapshot = _snapshot(context, session, state, order, new_feed) if wanted else None
    offered = [table.name for table in snapshot.evidence.tables] if snapshot else []
    check_named([*again, *offered], order.reload)
    reasons, alterations = _judged(context, session, state, snapshot, left, found)
    if not wanted:
        reasons = [reason for reason in reasons if reason.code is not Code.TARGET_HAS_RULES]
    if any(mode is Mode.RESUME or not reason.repairable for reason in reasons):
        raise Refused(reasons)
    if not wanted:
        return ResumePlan()

    evolved = {each.table.plan.number: each.table for each in alterations}
    tables = [evolved.get(table.plan.number, table) for table in tables]
    added, reading = Plan(), None
    if snapshot:
        check_sections(offered, context.selection)
        known = [table.plan for table in tables]
        added = plan(context, snapshot, session, known, named(offered, order.reload)).or_raise()
        if again:
            clear_old_copies(context, snapshot, session, added, whole_job=False)
        plans = with_structures(context, snapshot, session, [*known, *added.tables])
        tables = [replace(a, plan=fresh) for a, fresh in zip(tables, plans, strict=False)]
        if fed and not (new_feed and order.dry_run):
            since = state.watermark.position if state.watermark and not new_feed else None
            reading = feed.read(context, snapshot, plans, since)

    def in_doubt(table: TableState) -> bool:
        if (
            mode is Mode.REPAIR_ALL
            or table.plan.number in doubted
            or table.plan.number in evolved
            or _overtaken(state, table)
        ):
            return True
        unnamed = new_feed or _beyond(reading, table)
        return unnamed and not proved(context, snapshot, session, state, table)

    suspects = [suspect(context, snapshot, table) for table in tables if in_doubt(table)]
    if mode is not Mode.RESUME or (fed and snapshot):
        return ResumePlan(suspects, added, tables, alterations=alterations, reading=reading)
    if suspects:
        with context.comparer(state, session) as comparer:
            differences = [comparer.compare(s.plan, s.chunks) for s in suspects]
        if any(differences):
            raise Refused([_differs(each, staged=snapshot is None) for each in differences if each])
    return ResumePlan([], added, tables, alterations=alterations)


def _snapshot(
    context: Context, session: Session, state: LedgerState, order: Request, new_feed: bool
) -> Snapshot | None:
    if state.loading_from_files or _cut_off_in_extract(context, state):
        return None
    if state.selection.capture and not order.dry_run and state.selection == context.selection:
        context.prepare_feed(chooser(state), new_feed, needed=state.begun)
    return context.open_snapshot(chooser(state), session)


def _judged(
    context: Context,
    session: Session,
    state: LedgerState,
    snapshot: Snapshot | None,
    left: Sequence[TargetState],
    found: Sequence[TargetState],
) -> tuple[list[Reason], list[Alteration]]:
    """The verdict, except that a job with a feed follows those changes to columns that lose nothing."""
    altered = altered_tables(context, snapshot, session, state) if snapshot else {}
    steady = [i for i, a in enumerate(state.tables) if a.plan.source.name not in altered]
    sides = ([side[index] for index in steady] for side in (left, found))
    reasons = verdict(context, state.without(altered), snapshot, *sides)
    if not any(reason.code in (Code.SOURCE_REPLACED, Code.JOB_CHANGED) for reason in reasons):
        reasons += [each for each in altered.values() if isinstance(each, Reason)]
    return reasons, [each for each in altered.values() if isinstance(each, Alteration)]


def _overtaken(state: LedgerState, table: TableState) -> bool:
    then = state.evidence.table(table.plan.source.name)
    return then is not None and then.overtaken


def _beyond(reading: FeedBatch | None, table: TableState) -> bool:
    """Whether the feed cannot say how the table's committed rows have changed."""
    # Chunks that are ranges of physical addresses gain and lose rows with no event.
    adrift = bool(table.pending) and not table.plan.split.by
    return not reading or adrift or table.plan.source.name in reading.changes.compare


def suspect(context: Context, snapshot: Snapshot | None, table: TableState) -> TableToCompare:
    planned = table.plan
    if snapshot is None or not planned.files:
        return TableToCompare(table, planned, table.committed)
    # Its chunks were files. All of them are loaded, so any way of cutting the source will do.
    split = snapshot.split(
        planned.source, planned.size, chunk_rows(context.job.settings, planned.size)
    )
    return TableToCompare(table, replace(planned, split=split), range(split.chunks))


def _cut_off_in_extract(context: Context, state: LedgerState) -> bool:
    """A runner that is only retrying just extracts again, since nothing has been loaded."""
    return state.phase is Phase.EXTRACT and state.runner_id != context.runner_id


def chooser(state: LedgerState) -> Choose:
    planned = {table.plan.source.name for table in state.tables}

    def choose(names: Sequence[TableName]) -> list[TableName]:
        return sorted(planned.intersection(names).union(select(names, state.selection)))

    return choose


def verdict(
    context: Context,
    state: LedgerState,
    snapshot: Snapshot | None,
    left: Sequence[TargetState],
    found: Sequence[TargetState],
) -> list[Reason]:
    begun = state.phase is not Phase.PREPARE or any(a.chunks for a in state.tables)
    bare = begun and state.loading and not (state.to_extract or state.loading_from_files)
    extracting = _cut_off_in_extract(context, state)
    recorded = Recorded(state.selection, state.evidence, tuple(left), bare, extracting)
    files = [file for a in state.tables for file in a.plan.files if state.loading_from_files]
    problems = tuple(context.staging.problems(files))
    evidence = context.newcomers.discounted(state.evidence, snapshot.evidence) if snapshot else None
    return judge(recorded, Observed(context.selection, evidence, tuple(found), problems))


def proved(
    context: Context,
    snapshot: Snapshot | None,
    session: Session,
    state: LedgerState,
    table: TableState,
) -> bool:
    """Without comparing. With no view the rows are staged, and their checksums have been checked."""
    context.control.checkpoint()
    if not table.chunks or (snapshot and snapshot.evidence.view == state.evidence.view):
        return True
    if snapshot is None or not session.dialect.has_checksum:
        return session.dialect.has_checksum
    planned = table.plan
    # A filter or a view can depend on other tables. Rejects are rows that no checksum covers.
    indirect = planned.fit.shaped.where or planned.source.name.is_view or table.bad_values.rejected
    if indirect or _overtaken(state, table) or state.selection.locking is Locking.NO_LOCK:
        return False
    spans = [Span()] if planned.files else planned.split.spans(table.committed)
    return snapshot.unchanged(planned.source, spans, table.totals.rows, state.evidence)


def _differs(difference: Difference, staged: bool) -> Reason:
    name, evidence = difference.name, (f"in the target: {difference}", *difference.examples)
    if staged:
        summary = f"{name} in the target no longer matches the staged files"
        return Reason(Code.TARGET_CHANGED, summary, evidence, REPAIR, name)
    summary = f"rows of {name} that were already copied have changed in the source"
    return Reason(Code.SOURCE_CHANGED, summary, evidence, REPAIR, name)
