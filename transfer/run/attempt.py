"""One attempt: from wherever the ledger says the run has got, to its end."""

from dataclasses import replace

from transfer.capture.feed import survey
from transfer.compare.difference import Difference
from transfer.engines.protocols import Session, View
from transfer.failpoints import failpoint
from transfer.job.patterns import select_strictly
from transfer.ledger.ledger import Ledger
from transfer.ledger.state import Books
from transfer.model.plan import Capture, Phase
from transfer.phases.extract import extract
from transfer.phases.finalize import finalizing
from transfer.phases.load import load
from transfer.phases.prepare import begin_run, create_tables
from transfer.phases.tuning import tune_workers
from transfer.phases.verify import verify_counts
from transfer.planning.old_copies import clear_old_copies
from transfer.planning.plan import Plan, plan, recall_last_run
from transfer.resume.catch_up import adopt
from transfer.resume.check import check
from transfer.run.condition import await_condition
from transfer.run.request import Goal, Order
from transfer.runtime.context import Context
from transfer.safety.reasons import Refused, already_running, ledger_gone


def attempt(context: Context, order: Order, reached: Phase) -> list[Difference]:
    """`reached` is the run's phase in the tracking database. Returns what was repaired."""
    if reached is not Phase.PLAN and not context.holding:
        context.target.evict(context.run)
    books = None
    try:
        with context.session(write=False) as (session, ledger):
            if books := ledger.books():
                context.enter("check")
                # A new feed replaces the old one, which only the ledger's holder may do.
                logged = books.selection.capture is Capture.LOG
                claim_first = logged and books.needs_new_feed and not context.holding
                asked = replace(order, looking=True) if claim_first else order
                finding = check(context, session, books, asked)
            else:
                view, new = first_plan(context, session, reached, order.clear)
    except Refused:
        # Rows that another runner committed meanwhile must not be blamed on the source.
        if books and _moved_on(context, books):
            raise already_running("it wrote to the target during the check") from None
        raise

    if books and claim_first:
        with context.session(write=True) as (_, ledger):
            _take_over(context, ledger, books)
        return attempt(context, order, reached)

    repaired = []
    if not books:
        context.enter(Phase.PREPARE)
    with context.session(write=True) as (session, ledger):
        if not books:
            context.claimed(begin_run(context, view, session, ledger, new))
        else:
            if not context.holding:
                _take_over(context, ledger, books)
            repaired = adopt(context, session, ledger, current_books(context, ledger), finding)
            order.reload = ()
        if books or not context.selection.capture:
            _go_on(context, session, ledger)
            if not (
                books and books.watermark and books.loading_from_files and order.goal is Goal.SYNC
            ):
                return repaired
    # The feed has yet to be read. A new one is made only now that the ledger can say whose it is.
    return repaired + attempt(context, order, Phase.PREPARE)


def _take_over(context: Context, ledger: Ledger, books: Books) -> None:
    context.claimed(ledger.take_over(books, context.holder))
    failpoint("take-over")


def _moved_on(context: Context, judged: Books) -> bool:
    with context.session(write=False) as (_, ledger):
        return ledger.books() != judged


def first_plan(
    context: Context, session: Session, reached: Phase, clear: bool
) -> tuple[View, Plan]:
    """For a run that has no ledger, which is in order only before its first chunk."""
    if reached not in (Phase.PLAN, Phase.PREPARE):
        raise ledger_gone()
    context.enter(Phase.PLAN)
    selection = context.selection
    recall_last_run(context, session)
    view = context.open_view(lambda names: select_strictly(names, selection), session)
    new = plan_all(context, view, session, clear).or_raise()
    context.control.notes.extend(f"{name} {cost}." for name, cost in new.costs.items())
    context.control.notes.extend(new.warnings)
    failpoint("plan")
    return view, new


def plan_all(context: Context, view: View, session: Session, clear: bool) -> Plan:
    new = plan(context, view, session, clear={t.name for t in view.evidence.tables if clear})
    if clear:
        clear_old_copies(context, view, session, new, whole_job=True)
    survey(context, view, new)
    return new


def _go_on(context: Context, session: Session, ledger: Ledger) -> None:
    books = current_books(context, ledger)

    def enter(phase: Phase) -> None:
        context.enter(phase)
        with ledger.fenced(books.epoch):
            ledger.set_phase(phase)

    if not all(account.plan.finished for account in books.accounts):
        # A server cannot shut down while a client that has stopped reading is on its log.
        context.close_feed()
    if context.view and books.to_extract:
        enter(Phase.EXTRACT)
        extract(context, context.view, ledger, books)
        context.release_view()
        books = current_books(context, ledger)
    from_files = books.loading_from_files and not any(a.entries for a in books.accounts)
    if from_files:
        context.enter(Phase.LOAD)
        await_condition(context)
    if from_files or books.phase is Phase.PREPARE:
        create_tables(context, session, ledger, books)
    loading = books.loading
    if loading:
        tune_workers(context, session)
        enter(Phase.LOAD)
        load(context, books)
    context.idle_feed = False
    context.release_view()
    books = current_books(context, ledger)
    enter(Phase.FINALIZE)
    with finalizing(context, session, ledger, books):
        enter(Phase.VERIFY)
        # A round accounts for each row that it writes, and the rest were counted just before it.
        if loading or not books.watermark or books.selection.staged:
            verify_counts(context, session, books)
    current_books(context, ledger)
    context.staging.remove()


def current_books(context: Context, ledger: Ledger) -> Books:
    books = ledger.books()
    if books is None:
        raise ledger_gone()
    context.still_holds(books)
    context.mirror(books)
    return books
