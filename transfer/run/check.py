"""Gather the evidence on a run, take the verdict, and prove the committed rows. Writes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from transfer.compare.difference import Difference
from transfer.engines.ledger import Account, Books
from transfer.engines.protocols import Session, View
from transfer.errors import BadUsage
from transfer.job.patterns import check_sections, select
from transfer.model.mapping import Policy
from transfer.model.plan import Handled, Locking, Phase, TablePlan, Tally
from transfer.model.tables import Span, TableName
from transfer.run.context import Context
from transfer.run.fitting import Unfit
from transfer.run.plan import Plan, chunk_rows, firing, fit_to, plan, with_structures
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
class Suspect:
    """A table whose committed rows must be compared."""

    account: Account
    """Fitted to its target table as that is now."""
    plan: TablePlan
    chunks: Sequence[int]
    """Those of `plan` that hold the committed rows."""


@dataclass(frozen=True)
class Finding:
    suspects: list[Suspect] = field(default_factory=list)
    added: Plan = field(default_factory=Plan)
    """For tables that the source has gained."""
    accounts: list[Account] = field(default_factory=list)
    """All of them, fitted to the job, the source's structure and the target as they are now."""


def check(context: Context, session: Session, books: Books, goal: Goal) -> Finding:
    """Raises `Refused` unless the run can go on."""
    left, found, accounts = observe_targets(context, session, books, checksum=True)
    changed = [
        (then.shape, then.tally) != (now.shape, now.tally)
        for then, now in zip(left, found, strict=True)
    ]
    wanted = books.loading or goal in (Goal.SYNC, Goal.REPAIR_ALL)
    wanted |= goal is Goal.REPAIR and any(changed)
    view = None
    if wanted and not books.loading_from_files and not _cut_off_in_extract(context, books):
        view = view_for(context, session, books)
    reasons = verdict(context, books, view, left, found)
    if not wanted:
        reasons = [reason for reason in reasons if reason.code is not Code.TARGET_HAS_RULES]
    if any(goal is Goal.RESUME or not reason.repairable for reason in reasons):
        raise Refused(reasons)
    if not wanted:
        return Finding()

    added = Plan()
    if view:
        check_sections([table.name for table in view.evidence.tables], context.selection)
        added = plan(context, view, session, [account.plan for account in accounts]).or_raise()
        plans = with_structures(
            context, view, session, [*(a.plan for a in accounts), *added.tables]
        )
        accounts = [replace(a, plan=fresh) for a, fresh in zip(accounts, plans, strict=False)]
    suspects = [
        suspect(context, view, account)
        for account, touched in zip(accounts, changed, strict=True)
        if goal is Goal.REPAIR_ALL or touched or not _proved(context, view, session, books, account)
    ]
    if goal is not Goal.RESUME:
        return Finding(suspects, added, accounts)
    if suspects:
        with context.comparer(books, session) as comparer:
            differences = [comparer.compare(s.plan, s.chunks) for s in suspects]
        if any(differences):
            raise Refused([_differs(each, staged=view is None) for each in differences if each])
    return Finding([], added, accounts)


def suspect(context: Context, view: View | None, account: Account) -> Suspect:
    planned = account.plan
    if view is None or not planned.files:
        return Suspect(account, planned, account.committed)
    # Its chunks were files. All of them are loaded, so any way of cutting the source will do.
    split = view.split(planned.source, planned.size, chunk_rows(context.job.settings, planned.size))
    return Suspect(account, replace(planned, split=split), range(split.chunks))


def _cut_off_in_extract(context: Context, books: Books) -> bool:
    """A runner that is only retrying just extracts again, since nothing has been loaded."""
    return books.phase is Phase.EXTRACT and books.holder != context.holder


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
    bare = begun and books.loading and not (books.to_extract or books.loading_from_files)
    extracting = _cut_off_in_extract(context, books)
    recorded = Recorded(books.selection, books.evidence, tuple(left), bare, extracting)
    files = [file for a in books.accounts for file in a.plan.files if books.loading_from_files]
    problems = tuple(context.staging.problems(files))
    evidence = view.evidence if view else None
    return judge(recorded, Observed(context.selection, evidence, tuple(found), problems))


def observe_targets(
    context: Context, session: Session, books: Books, checksum: bool
) -> tuple[list[TargetState], list[TargetState], list[Account]]:
    """Each table as it was left and as it is found, and its account fitted to what is found."""
    left, found, accounts = [], [], []
    for account in books.accounts:
        context.control.checkpoint()
        state, table_plan = _observe(context, session, books, account.plan, checksum)
        if books.loading_from_files and table_plan.fit.carried != account.plan.fit.carried:
            state = replace(state, unfit="its types no longer suit the staged files")
        not_yet_made = books.phase is Phase.PREPARE and not account.entries and not state.shape
        shape = None if not_yet_made else account.plan.fit.shape
        policy = account.plan.fit.policy if account.handled != Handled() else Policy()
        left.append(TargetState(state.name, shape, account.tally, policy=policy))
        found.append(state)
        accounts.append(replace(account, plan=table_plan))
    return left, found, accounts


def _observe(
    context: Context, session: Session, books: Books, planned: TablePlan, checksum: bool
) -> tuple[TargetState, TablePlan]:
    name = planned.target.name
    present = session.inspect(name)
    try:
        fitted = fit_to(context, session, planned.source, name, present)
    except (Unfit, BadUsage) as why:
        if isinstance(why, BadUsage) and books.selection == context.selection:
            raise
        return TargetState(name, (), Tally(), unfit=str(why), policy=planned.fit.policy), planned
    target = replace(fitted.target, structure=planned.target.structure)
    # Staged files hold the values as they were fetched then.
    fetched = planned.fit.fetched if books.loading_from_files else fitted.fetched
    planned = replace(planned, fit=replace(fitted, target=target, fetched=fetched))
    if not present:
        state = TargetState(name, None, Tally(), policy=fitted.policy)
        return state, replace(planned, created=True, finished=False)
    tally, rules = (
        session.tally(fitted.target, checksum),
        firing(present, [a.plan for a in books.accounts]),
    )
    return TargetState(name, fitted.shape, tally, rules=rules, policy=fitted.policy), planned


def _proved(
    context: Context, view: View | None, session: Session, books: Books, account: Account
) -> bool:
    """Without comparing. With no view the rows are staged, and their checksums have been checked."""
    context.control.checkpoint()
    if not account.entries or (view and view.evidence.view == books.evidence.view):
        return True
    if view is None or not session.dialect.has_checksum:
        return session.dialect.has_checksum
    planned = account.plan
    # A filter or a view can depend on other tables. Rejects are rows that no checksum covers.
    indirect = planned.fit.shaped.where or planned.source.name.is_view or account.handled.rejected
    if indirect or books.selection.locking is Locking.NO_LOCK:
        return False
    spans = [Span()] if planned.files else planned.split.spans(account.committed)
    return view.unchanged(planned.source, spans, account.tally.rows, books.evidence)


def _differs(difference: Difference, staged: bool) -> Reason:
    name, evidence = difference.name, (f"in the target: {difference}", *difference.examples)
    if staged:
        summary = f"{name} in the target no longer matches the staged files"
        return Reason(Code.TARGET_CHANGED, summary, evidence, REPAIR, name)
    summary = f"rows of {name} that were already copied have changed in the source"
    return Reason(Code.SOURCE_CHANGED, summary, evidence, REPAIR, name)
