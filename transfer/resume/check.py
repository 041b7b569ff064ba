"""Gather the evidence on a run, take the verdict, and prove the committed rows. The target is only read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from transfer.capture import feed as feeding
from transfer.capture.feed import Reading
from transfer.capture.round import Suspect
from transfer.compare.difference import Difference
from transfer.engines.protocols import Choose, Session, View
from transfer.job.patterns import check_named, check_sections, named, select, with_other_sections
from transfer.ledger.state import Account, Books
from transfer.model.plan import Locking, Phase
from transfer.model.tables import Span, TableName
from transfer.planning.altered_tables import altered_tables
from transfer.planning.old_copies import clear_old_copies
from transfer.planning.plan import Plan, chunk_rows, plan, with_structures
from transfer.planning.schema_changes import Alteration
from transfer.resume.observe import observe_targets
from transfer.run.request import Goal, Order
from transfer.runtime.context import Context
from transfer.safety.evidence import Observed, Recorded, TargetState
from transfer.safety.reasons import REPAIR, Code, Reason, Refused, already_cut_over, with_one_reload
from transfer.safety.verdict import judge


@dataclass(frozen=True)
class Finding:
    suspects: list[Suspect] = field(default_factory=list)
    added: Plan = field(default_factory=Plan)
    """For tables that the source has gained, or that are to be loaded again."""
    accounts: list[Account] = field(default_factory=list)
    """All the others, fitted to the job, the source's structure and the target as they are now."""
    dropped: list[int] = field(default_factory=list)
    """The numbers of the tables that are to be loaded again."""
    alterations: list[Alteration] = field(default_factory=list)
    reading: Reading | None = None


def check(context: Context, session: Session, books: Books, order: Order) -> Finding:
    """Raises `Refused` unless the run can go on."""
    if books.watermark and books.watermark.released:
        raise already_cut_over()
    again = named([account.plan.source.name for account in books.accounts], order.reload)
    dropped = [a.plan.number for a in books.accounts if a.plan.source.name in again]
    context.newcomers.recall([a.plan for a in books.accounts], books.selection, order.reload)
    kept = [a.plan.source.name for a in books.accounts if a.plan.number not in dropped]
    selection = with_other_sections(kept, books.selection, context.selection)
    books = replace(books.without(again), selection=selection)
    anew = books.needs_new_feed
    try:
        return replace(_check(context, session, books, order, again, anew), dropped=dropped)
    except Refused as refusal:
        if not (order.bridge and [r.code for r in refusal.reasons] == [Code.LOG_GONE]):
            raise Refused(with_one_reload(refusal.reasons, order.reload)) from None
    context.close_feed()
    return replace(_check(context, session, books, order, again, True), dropped=dropped)


def _check(
    context: Context,
    session: Session,
    books: Books,
    order: Order,
    again: Sequence[TableName],
    anew: bool,
) -> Finding:
    goal, fed = order.goal, books.selection.capture is not None
    left, found, accounts = observe_targets(context, session, books, checksum=True)
    doubted = {
        account.plan.number
        for account, then, now in zip(accounts, left, found, strict=True)
        if (then.columns, then.tally) != (now.columns, now.tally)
    }
    wanted = fed or books.loading or goal in (Goal.SYNC, Goal.REPAIR_ALL)
    wanted |= goal is Goal.REPAIR and bool(doubted)
    view = _view(context, session, books, order, anew) if wanted else None
    offered = [table.name for table in view.evidence.tables] if view else []
    check_named([*again, *offered], order.reload)
    reasons, alterations = _judged(context, session, books, view, left, found)
    if not wanted:
        reasons = [reason for reason in reasons if reason.code is not Code.TARGET_HAS_RULES]
    if any(goal is Goal.RESUME or not reason.repairable for reason in reasons):
        raise Refused(reasons)
    if not wanted:
        return Finding()

    evolved = {each.account.plan.number: each.account for each in alterations}
    accounts = [evolved.get(account.plan.number, account) for account in accounts]
    added, reading = Plan(), None
    if view:
        check_sections(offered, context.selection)
        known = [account.plan for account in accounts]
        added = plan(context, view, session, known, named(offered, order.reload)).or_raise()
        if again:
            clear_old_copies(context, view, session, added, whole_job=False)
        plans = with_structures(context, view, session, [*known, *added.tables])
        accounts = [replace(a, plan=fresh) for a, fresh in zip(accounts, plans, strict=False)]
        if fed and not (anew and order.looking):
            since = books.watermark.position if books.watermark and not anew else None
            reading = feeding.read(context, view, plans, since)

    def in_doubt(account: Account) -> bool:
        if (
            goal is Goal.REPAIR_ALL
            or account.plan.number in doubted
            or account.plan.number in evolved
            or _overtaken(books, account)
        ):
            return True
        unnamed = anew or _beyond(reading, account)
        return unnamed and not proved(context, view, session, books, account)

    suspects = [suspect(context, view, account) for account in accounts if in_doubt(account)]
    if goal is not Goal.RESUME or (fed and view):
        return Finding(suspects, added, accounts, alterations=alterations, reading=reading)
    if suspects:
        with context.comparer(books, session) as comparer:
            differences = [comparer.compare(s.plan, s.chunks) for s in suspects]
        if any(differences):
            raise Refused([_differs(each, staged=view is None) for each in differences if each])
    return Finding([], added, accounts, alterations=alterations)


def _view(
    context: Context, session: Session, books: Books, order: Order, anew: bool
) -> View | None:
    if books.loading_from_files or _cut_off_in_extract(context, books):
        return None
    if books.selection.capture and not order.looking and books.selection == context.selection:
        context.prepare_feed(chooser(books), anew, needed=books.begun)
    return context.open_view(chooser(books), session)


def _judged(
    context: Context,
    session: Session,
    books: Books,
    view: View | None,
    left: Sequence[TargetState],
    found: Sequence[TargetState],
) -> tuple[list[Reason], list[Alteration]]:
    """The verdict, except that a job with a feed follows those changes to columns that lose nothing."""
    altered = altered_tables(context, view, session, books) if view else {}
    steady = [i for i, a in enumerate(books.accounts) if a.plan.source.name not in altered]
    sides = ([side[index] for index in steady] for side in (left, found))
    reasons = verdict(context, books.without(altered), view, *sides)
    if not any(reason.code in (Code.SOURCE_REPLACED, Code.JOB_CHANGED) for reason in reasons):
        reasons += [each for each in altered.values() if isinstance(each, Reason)]
    return reasons, [each for each in altered.values() if isinstance(each, Alteration)]


def _overtaken(books: Books, account: Account) -> bool:
    then = books.evidence.table(account.plan.source.name)
    return then is not None and then.overtaken


def _beyond(reading: Reading | None, account: Account) -> bool:
    """Whether the feed cannot say how the table's committed rows have changed."""
    # Chunks that are ranges of physical addresses gain and lose rows with no event.
    adrift = bool(account.pending) and not account.plan.split.by
    return not reading or adrift or account.plan.source.name in reading.changes.compare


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


def chooser(books: Books) -> Choose:
    planned = {account.plan.source.name for account in books.accounts}

    def choose(names: Sequence[TableName]) -> list[TableName]:
        return sorted(planned.intersection(names).union(select(names, books.selection)))

    return choose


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
    evidence = context.newcomers.discounted(books.evidence, view.evidence) if view else None
    return judge(recorded, Observed(context.selection, evidence, tuple(found), problems))


def proved(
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
    if indirect or _overtaken(books, account) or books.selection.locking is Locking.NO_LOCK:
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
