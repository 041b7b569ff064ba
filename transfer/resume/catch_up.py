"""Bring the ledger, and any rows that differ, up to the new view: all of it or none."""

from collections.abc import Sequence
from dataclasses import replace

from transfer.capture.confirm import confirm_repairs, unconfirmed
from transfer.capture.feed import settle
from transfer.compare.difference import Difference
from transfer.engines.protocols import OwnTypes, Session
from transfer.errors import about
from transfer.ledger.ledger import Ledger
from transfer.ledger.rejects import Rejects
from transfer.ledger.state import Account, Books
from transfer.model.plan import Phase, TablePlan
from transfer.phases.finalize import drop_foreign_keys, retire
from transfer.phases.prepare import claim, create_tables
from transfer.planning.schema_changes import Alteration
from transfer.resume.check import Finding
from transfer.runtime.context import Context


def adopt(
    context: Context, session: Session, ledger: Ledger, books: Books, finding: Finding
) -> list[Difference]:
    """Returns what was repaired."""
    added = finding.added
    accounts = {account.plan.number: account for account in finding.accounts}
    for run in added.earlier_runs:
        context.target.evict(run)
    if any(account.plan.fit.policy.set_aside for account in accounts.values()):
        with ledger.fenced(books.epoch):
            Rejects(session, context.run).create()
    stale = [
        a for a in books.accounts if _has_lost_parts(a.plan, accounts.get(a.plan.number, a).plan)
    ]
    writing = finding.suspects or books.loading or finding.reading
    if stale or finding.dropped or (writing and _foreign_keys_would_fire(session, books)):
        # Apart from the repair, whose readers would wait for the locks that this takes.
        with ledger.fenced(books.epoch):
            ledger.replan([_unfinished(account) for account in books.accounts])
            drop_foreign_keys(session, [account.plan for account in books.accounts])
            for account in (a for a in stale if session.inspect(a.plan.target.name)):
                retire(session, account.plan, accounts[account.plan.number].plan)
        accounts = {number: _unfinished(account) for number, account in accounts.items()}
    _note_added_columns(ledger, books.epoch, finding.alterations)
    for alteration in finding.alterations:
        _alter(session, ledger, books, alteration)
    if finding.reading and books.begun:
        context.enter(Phase.CATCH_UP)
    elif finding.suspects:
        context.enter("repair")
    suspected = tuple(suspect.account for suspect in finding.suspects)
    create_tables(context, session, ledger, replace(books, accounts=suspected))

    view, reading = context.view, finding.reading
    done = context.round(books, session, accounts.values())
    with ledger.fenced(books.epoch):
        done.repair(finding.suspects)
        if view and reading:
            done.apply(view, reading.changes)
        changed = []
        for before in (a for a in books.accounts if a.plan.number not in finding.dropped):
            after = done.accounts.get(before.plan.number, before)
            after = after if _stays_finished(before.plan, after.plan) else _unfinished(after)
            changed += [after] * (after != before)
        ledger.replan(changed)
        if finding.dropped:
            _forget(context, session, ledger, books, finding.dropped)
        if added.tables:
            ledger.lock()
            ledger.forget(added.earlier_runs)
            ledger.set_selection(context.selection)
            claim(context, session, ledger, added)
        evidence = view.evidence if view else books.evidence
        if view or done.receipts:
            ledger.set_evidence(unconfirmed(evidence, done))
        watermark = reading and ledger.advance(books.watermark, reading.reached.position)
    if view and reading and watermark:
        repaired = sum(found.missing + found.different for found in done.differences.values())
        settle(context, view, reading, done, watermark.round, repaired)
    for number, found in done.differences.items():
        if found and context.journal:
            context.journal.add_repair(number, found.missing, found.extra, found.different)
    confirm_repairs(context, ledger, books.epoch, done, evidence)
    return list(done.differences.values())


def _note_added_columns(ledger: Ledger, epoch: int, alterations: Sequence[Alteration]) -> None:
    """Before they are added, so that one which the source has lost by the next attempt can be dropped."""
    added = {each.account.plan.number: each.added for each in alterations if each.added}
    if not (added and (books := ledger.books())):
        return
    with ledger.fenced(epoch):
        ledger.replan(
            [
                replace(a, plan=replace(a.plan, adding=(*a.plan.adding, *added[a.plan.number])))
                for a in books.accounts
                if a.plan.number in added
            ]
        )


def _alter(session: Session, ledger: Ledger, books: Books, alteration: Alteration) -> None:
    """The ledger hears of it only with the rows. Until then it is worked out again after a crash."""
    plan = alteration.account.plan
    with about(plan.name), ledger.fenced(books.epoch):
        if isinstance(session, OwnTypes):
            session.redefine(alteration.typed)
        for statement in alteration.statements:
            session.execute(statement)
    session.inspect(plan.target.name)


def _forget(
    context: Context, session: Session, ledger: Ledger, books: Books, numbers: list[int]
) -> None:
    ledger.drop_tables(numbers)
    ledger.set_selection(context.selection)
    for account in books.accounts:
        if account.plan.number in numbers and account.handled.rejected:
            Rejects(session, context.run).replace(account.plan.name, [])


def _foreign_keys_would_fire(session: Session, books: Books) -> bool:
    linked = (a.plan.target for a in books.accounts if a.plan.target.structure.foreign_keys)
    return any(
        (present := session.inspect(table.name)) and present.foreign_keys for table in linked
    )


def _has_lost_parts(before: TablePlan, after: TablePlan) -> bool:
    """Its source has lost or changed a part, or it was dropped, with the keys that led to it."""
    then, now = before.target.structure, after.target.structure
    parts = [{*s.indexes, *s.foreign_keys, *s.checks, *s.defaults} for s in (then, now)]
    return bool(parts[0] - parts[1]) or (before.finished and not after.finished)


def _stays_finished(before: TablePlan, after: TablePlan) -> bool:
    """If not it is finalized again: its source has gained a part, or one may now be accepted."""
    return (
        before.target.structure.definition == after.target.structure.definition
        and not before.declined
    )


def _unfinished(account: Account) -> Account:
    return replace(account, plan=replace(account.plan, finished=False))
