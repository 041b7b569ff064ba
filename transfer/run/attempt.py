"""One attempt: from wherever the ledger says the run has got, to its end."""

from transfer.compare.difference import Difference
from transfer.engines.ledger import Books, Ledger
from transfer.engines.protocols import Session, View
from transfer.failpoints import failpoint
from transfer.job.patterns import select_strictly
from transfer.model.plan import Phase
from transfer.run.adopt import adopt
from transfer.run.check import Goal, check
from transfer.run.context import Context
from transfer.run.extract import extract
from transfer.run.finalize import finalizing
from transfer.run.load import load
from transfer.run.plan import Plan, plan
from transfer.run.prepare import begin_run, create_tables
from transfer.run.verify import verify_counts
from transfer.safety.reasons import ledger_gone


def attempt(context: Context, goal: Goal, clear: bool, reached: Phase) -> list[Difference]:
    """`reached` is the run's phase in the tracking database. Returns what was repaired."""
    if reached is not Phase.PLAN:
        context.target.evict(context.run)
    with context.session(write=False) as (session, ledger):
        if books := ledger.books():
            context.enter("check")
            finding = check(context, session, books, goal)
        else:
            view, new = first_plan(context, session, reached, clear)

    repaired = []
    if not books:
        context.enter(Phase.PREPARE)
    with context.session(write=True) as (session, ledger):
        if books:
            context.claimed(ledger.take_over(books, context.holder))
            failpoint("take-over")
            repaired = adopt(context, session, ledger, _books(context, ledger), finding)
        else:
            context.claimed(begin_run(context, view, session, ledger, new))
        _go_on(context, session, ledger)
    return repaired


def first_plan(
    context: Context, session: Session, reached: Phase, clear: bool
) -> tuple[View, Plan]:
    """For a run that has no ledger, which is in order only before its first chunk."""
    if reached not in (Phase.PLAN, Phase.PREPARE):
        raise ledger_gone()
    context.enter(Phase.PLAN)
    selection = context.selection
    view = context.open_view(lambda names: select_strictly(names, selection), session)
    new = plan(context, view, session, clear=clear).or_raise()
    failpoint("plan")
    return view, new


def _go_on(context: Context, session: Session, ledger: Ledger) -> None:
    books = _books(context, ledger)

    def enter(phase: Phase) -> None:
        context.enter(phase)
        with ledger.fenced(books.epoch):
            ledger.set_phase(phase)

    if books.phase is Phase.PREPARE:
        create_tables(context, session, ledger, books)
    if context.view and books.to_extract:
        enter(Phase.EXTRACT)
        extract(context, context.view, ledger, books)
        context.release_view()
        books = _books(context, ledger)
    if books.loading:
        enter(Phase.LOAD)
        load(context, books)
    context.release_view()
    books = _books(context, ledger)
    enter(Phase.FINALIZE)
    with finalizing(context, session, ledger, books):
        enter(Phase.VERIFY)
        verify_counts(context, session, books)
    _books(context, ledger)
    context.staging.remove()


def _books(context: Context, ledger: Ledger) -> Books:
    books = ledger.books()
    if books is None:
        raise ledger_gone()
    context.still_holds(books)
    context.follow(books)
    return books
