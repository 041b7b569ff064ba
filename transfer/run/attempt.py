"""One attempt: from wherever the ledger says the run has got, to its end."""

from dataclasses import replace

from transfer.capture.feed import survey
from transfer.compare.difference import Difference
from transfer.engines.contracts.source import Snapshot
from transfer.engines.contracts.target import Session
from transfer.failpoints import failpoint
from transfer.job.patterns import select_strictly
from transfer.ledger.ledger import Ledger
from transfer.ledger.state import LedgerState
from transfer.model.plan import Capture, Phase
from transfer.phases.extract import extract
from transfer.phases.finalize import finalizing
from transfer.phases.load import load
from transfer.phases.prepare import begin_run, create_tables
from transfer.phases.tuning import tune_workers
from transfer.phases.verify import verify_counts
from transfer.planning.old_copies import clear_old_copies
from transfer.planning.plan import Plan, plan, recall_last_run
from transfer.resuming.catch_up import catch_up
from transfer.resuming.check import check
from transfer.run.condition import await_condition
from transfer.runtime.recorder import Context
from transfer.runtime.request import Mode, Request
from transfer.safety.reasons import Refused, already_running, ledger_gone


def attempt(context: Context, order: Request, reached: Phase) -> list[Difference]:
    """`reached` is the run's phase in the tracking database. Returns what was repaired."""
    if reached is not Phase.PLAN and not context.holding:
        context.target.evict(context.run)
    state = None
    try:
        with context.session(write=False) as (session, ledger):
            if state := ledger.state():
                context.enter("check")
                # A new feed replaces the old one, which only the ledger's holder may do.
                logged = state.selection.capture is Capture.LOG
                claim_first = logged and state.needs_new_feed and not context.holding
                asked = replace(order, dry_run=True) if claim_first else order
                finding = check(context, session, state, asked)
            else:
                snapshot, new = first_plan(context, session, reached, order.clear)
    except Refused:
        # Rows that another runner committed meanwhile must not be blamed on the source.
        if state and _moved_on(context, state):
            raise already_running("it wrote to the target during the check") from None
        raise

    if state and claim_first:
        with context.session(write=True) as (_, ledger):
            _take_over(context, ledger, state)
        return attempt(context, order, reached)

    repaired = []
    if not state:
        context.enter(Phase.PREPARE)
    with context.session(write=True) as (session, ledger):
        if not state:
            context.claimed(begin_run(context, snapshot, session, ledger, new))
        else:
            if not context.holding:
                _take_over(context, ledger, state)
            repaired = catch_up(context, session, ledger, current_state(context, ledger), finding)
            order.reload = ()
        if state or not context.selection.capture:
            _go_on(context, session, ledger)
            if not (
                state and state.watermark and state.loading_from_files and order.mode is Mode.SYNC
            ):
                return repaired
    # The feed has yet to be read. A new one is made only now that the ledger can say whose it is.
    return repaired + attempt(context, order, Phase.PREPARE)


def _take_over(context: Context, ledger: Ledger, state: LedgerState) -> None:
    context.claimed(ledger.take_over(state, context.runner_id))
    failpoint("take-over")


def _moved_on(context: Context, judged: LedgerState) -> bool:
    with context.session(write=False) as (_, ledger):
        return ledger.state() != judged


def first_plan(
    context: Context, session: Session, reached: Phase, clear: bool
) -> tuple[Snapshot, Plan]:
    """For a run that has no ledger, which is in order only before its first chunk."""
    if reached not in (Phase.PLAN, Phase.PREPARE):
        raise ledger_gone()
    context.enter(Phase.PLAN)
    selection = context.selection
    recall_last_run(context, session)
    snapshot = context.open_snapshot(lambda names: select_strictly(names, selection), session)
    new = plan_all(context, snapshot, session, clear).or_raise()
    context.control.notes.extend(f"{name} {cost}." for name, cost in new.costs.items())
    context.control.notes.extend(new.warnings)
    failpoint("plan")
    return snapshot, new


def plan_all(context: Context, snapshot: Snapshot, session: Session, clear: bool) -> Plan:
    new = plan(
        context, snapshot, session, clear={t.name for t in snapshot.evidence.tables if clear}
    )
    if clear:
        clear_old_copies(context, snapshot, session, new, whole_job=True)
    survey(context, snapshot, new)
    return new


def _go_on(context: Context, session: Session, ledger: Ledger) -> None:
    state = current_state(context, ledger)

    def enter(phase: Phase) -> None:
        context.enter(phase)
        with ledger.fenced(state.epoch):
            ledger.set_phase(phase)

    if not all(table.plan.finished for table in state.tables):
        # A server cannot shut down while a client that has stopped reading is on its log.
        context.close_feed()
    if context.snapshot and state.to_extract:
        enter(Phase.EXTRACT)
        extract(context, context.snapshot, ledger, state)
        context.release_snapshot()
        state = current_state(context, ledger)
    from_files = state.loading_from_files and not any(a.chunks for a in state.tables)
    if from_files:
        context.enter(Phase.LOAD)
        await_condition(context)
    if from_files or state.phase is Phase.PREPARE:
        create_tables(context, session, ledger, state)
    loading = state.loading
    if loading:
        tune_workers(context, session)
        enter(Phase.LOAD)
        load(context, state)
    context.idle_feed = False
    context.release_snapshot()
    state = current_state(context, ledger)
    enter(Phase.FINALIZE)
    with finalizing(context, session, ledger, state):
        enter(Phase.VERIFY)
        # A round accounts for each row that it writes, and the rest were counted just before it.
        if loading or not state.watermark or state.selection.staged:
            verify_counts(context, session, state)
    current_state(context, ledger)
    context.staging.remove()


def current_state(context: Context, ledger: Ledger) -> LedgerState:
    state = ledger.state()
    if state is None:
        raise ledger_gone()
    context.still_holds(state)
    context.mirror(state)
    return state
