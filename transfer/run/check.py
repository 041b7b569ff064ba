"""Gather the evidence on a run, take the verdict, and prove the committed rows. Writes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from transfer.compare.comparer import comparing
from transfer.compare.difference import Difference
from transfer.engines.ledger import Account, Books
from transfer.engines.protocols import Session, View
from transfer.job.patterns import select
from transfer.model.plan import Locking, Phase, TablePlan, Tally
from transfer.model.tables import TableName
from transfer.run.context import Context
from transfer.run.fitting import Unfit
from transfer.run.plan import Plan, fit_to, plan
from transfer.safety.evidence import Observed, Recorded, TargetState
from transfer.safety.reasons import REPAIR, Code, Reason, Refused
from transfer.safety.verdict import judge


class Goal(Enum):
    RESUME = auto()
    """Go on only if the committed rows are still right."""
    REPAIR = auto()
    """Make them right if they are not."""
    SYNC = auto()
    """As REPAIR, and look at the source even though all is loaded."""
    REPAIR_ALL = auto()
    """As SYNC, and compare every row whatever a cheap proof says."""


@dataclass(frozen=True)
class Finding:
    suspects: list[Account] = field(default_factory=list)
    """To compare and repair, each with a plan that fits its target table as that is now."""
    added: Plan = field(default_factory=Plan)
    """For tables that the source has gained."""


def check(context: Context, session: Session, books: Books, goal: Goal) -> Finding:
    """Raises `Refused` unless the run can go on."""
    left, found, accounts = observe_targets(context, session, books, checksum=True)
    changed = [then != now for then, now in zip(left, found, strict=True)]
    needs_source = books.loading or goal in (Goal.SYNC, Goal.REPAIR_ALL)
    view = None
    if needs_source or (goal is Goal.REPAIR and any(changed)):
        view = view_for(context, session, books)
    reasons = verdict(context, books, view, left, found)
    if any(goal is Goal.RESUME or not reason.repairable for reason in reasons):
        raise Refused(reasons)
    if view is None:
        return Finding()

    added = plan(context, view, session, [account.plan for account in accounts])
    distrust = goal is Goal.REPAIR_ALL
    suspects = [
        account
        for account, touched in zip(accounts, changed, strict=True)
        if distrust or touched or not _proved_cheaply(context, view, session, books, account)
    ]
    if goal is not Goal.RESUME:
        return Finding(suspects, added)
    if suspects:
        with comparing(view, context.options, context.control.compared) as comparer:
            differences = [comparer.compare(a.plan, a.committed, session) for a in suspects]
        if any(differences):
            raise Refused([_source_changed(each) for each in differences if each])
    return Finding(added=added)


def view_for(context: Context, session: Session, books: Books) -> View:
    planned = {account.plan.source.name for account in books.accounts}

    def choose(names: Sequence[TableName]) -> list[TableName]:
        return sorted(planned.intersection(names).union(select(names, books.selection)))

    return context.open_view(choose, session)


def verdict(
    context: Context,
    books: Books,
    view: View | None,
    left: Sequence[TargetState],
    found: Sequence[TargetState],
) -> list[Reason]:
    begun = books.phase is not Phase.PREPARE or any(a.entries for a in books.accounts)
    recorded = Recorded(books.selection, books.evidence, tuple(left), books.loading and begun)
    selection = context.job.settings.selection
    return judge(recorded, Observed(selection, view.evidence if view else None, tuple(found)))


def observe_targets(
    context: Context, session: Session, books: Books, checksum: bool
) -> tuple[list[TargetState], list[TargetState], list[Account]]:
    """Each table as it was left and as it is found, and its account fitted to what is found."""
    left, found, accounts = [], [], []
    for account in books.accounts:
        context.control.checkpoint()
        state, table_plan = _observe(context, session, account.plan, checksum)
        not_yet_made = books.phase is Phase.PREPARE and not account.entries and not state.shape
        shape = None if not_yet_made else account.plan.fit.shape
        left.append(TargetState(state.name, shape, account.tally))
        found.append(state)
        accounts.append(replace(account, plan=table_plan))
    return left, found, accounts


def _observe(
    context: Context, session: Session, planned: TablePlan, checksum: bool
) -> tuple[TargetState, TablePlan]:
    name = planned.target.name
    present = session.inspect(name)
    try:
        fitted = fit_to(context, session, planned.source, name, present)
    except Unfit as why:
        return TargetState(name, (), Tally(), unfit=str(why)), planned
    planned = replace(planned, fit=fitted, created=planned.created or not present)
    if not present:
        return TargetState(name, None, Tally()), planned
    tally = session.tally(fitted.target, checksum)
    return TargetState(name, fitted.shape, tally, rules=present.rules), planned


def _proved_cheaply(
    context: Context, view: View, session: Session, books: Books, account: Account
) -> bool:
    context.control.checkpoint()
    if not account.entries or view.evidence.view == books.evidence.view:
        return True
    if books.selection.locking is Locking.NO_LOCK or not session.dialect.has_checksum:
        return False
    spans = account.plan.split.spans(account.committed)
    return view.unchanged(account.plan.source, spans, account.tally.rows, books.evidence)


def _source_changed(difference: Difference) -> Reason:
    summary = f"rows of {difference.name} that were already copied have changed in the source"
    evidence = (f"in the target: {difference}", *difference.examples)
    return Reason(Code.SOURCE_CHANGED, summary, evidence, REPAIR, difference.name)
