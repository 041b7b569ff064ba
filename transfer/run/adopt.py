"""Bring the ledger, and any rows that differ, up to the new view: all of it or none."""

from dataclasses import replace

from transfer.compare.comparer import Comparer
from transfer.compare.difference import Difference
from transfer.engines.ledger import Account, Books, Ledger
from transfer.engines.protocols import Session
from transfer.engines.rejects import Rejects
from transfer.errors import Failed
from transfer.failpoints import failpoint
from transfer.model.plan import TablePlan
from transfer.run.check import Finding
from transfer.run.context import Context
from transfer.run.finalize import drop_foreign_keys, retire
from transfer.run.prepare import claim, create_tables


def adopt(
    context: Context, session: Session, ledger: Ledger, books: Books, finding: Finding
) -> list[Difference]:
    """Returns what was repaired."""
    added, differences = finding.added, []
    accounts = {account.plan.number: account for account in finding.accounts}
    for run in added.earlier_runs:
        context.target.evict(run)
    if any(account.plan.fit.policy.set_aside for account in accounts.values()):
        with ledger.fenced(books.epoch):
            Rejects(session, context.run).create()
    stale = [a for a in books.accounts if _outdated(a.plan, accounts.get(a.plan.number, a).plan)]
    if stale or ((finding.suspects or books.loading) and _foreign_keys_would_fire(session, books)):
        # Apart from the repair, whose readers would wait for the locks that this takes.
        with ledger.fenced(books.epoch):
            for account in books.accounts:
                ledger.replan(_unfinished(account))
            drop_foreign_keys(session, [account.plan for account in books.accounts])
            for account in (a for a in stale if session.inspect(a.plan.target.name)):
                retire(session, account.plan, accounts[account.plan.number].plan)
        accounts = {number: _unfinished(account) for number, account in accounts.items()}
    if finding.suspects:
        context.enter("repair")
        suspected = tuple(suspect.account for suspect in finding.suspects)
        create_tables(context, session, ledger, replace(books, accounts=suspected))
    with ledger.fenced(books.epoch):
        if finding.suspects:
            with context.comparer(books, session) as comparer:
                for suspect in finding.suspects:
                    differences.append(comparer.compare(suspect.plan, suspect.chunks))
                    number = suspect.plan.number
                    accounts[number] = _repaired(
                        comparer, session, accounts[number], differences[-1]
                    )
        for before in books.accounts:
            after = accounts.get(before.plan.number, before)
            after = after if _complete(before.plan, after.plan) else _unfinished(after)
            if after != before:
                ledger.replan(after)
        if added.tables:
            ledger.lock()
            ledger.forget(added.earlier_runs)
            claim(context, session, ledger, added)
        if context.view:
            ledger.set_evidence(context.view.evidence)
    for suspect, found in zip(finding.suspects, differences, strict=True):
        if found and context.journal:
            context.journal.add_repair(
                suspect.plan.number, found.missing, found.extra, found.different
            )
    return differences


def _repaired(comparer: Comparer, session: Session, account: Account, found: Difference) -> Account:
    if found:
        comparer.repair()
    tally = session.tally(account.plan.target, checksum=True)
    if tally.rows != comparer.source_rows:
        raise Failed(
            f"After its repair {found.name} would hold {tally.rows:,} rows, not {comparer.source_rows:,}.",
            "Nothing was changed. Is something else writing to it, or to a source read with no-lock?",
        )
    failpoint("repair")
    rehandled = account.rehandled + comparer.handled - account.handled
    return replace(account, repaired=tally - account.loaded, rehandled=rehandled)


def _foreign_keys_would_fire(session: Session, books: Books) -> bool:
    linked = (a.plan.target for a in books.accounts if a.plan.target.structure.foreign_keys)
    return any(
        (present := session.inspect(table.name)) and present.foreign_keys for table in linked
    )


def _outdated(before: TablePlan, after: TablePlan) -> bool:
    """Its source has lost or changed a part, or it was dropped, with the keys that led to it."""
    then, now = before.target.structure, after.target.structure
    parts = [{*s.indexes, *s.foreign_keys, *s.checks, *s.defaults} for s in (then, now)]
    return bool(parts[0] - parts[1]) or (before.finished and not after.finished)


def _complete(before: TablePlan, after: TablePlan) -> bool:
    """If not it is finalized again: its source has gained a part, or one may now be accepted."""
    return (
        before.target.structure.definition == after.target.structure.definition
        and not before.declined
    )


def _unfinished(account: Account) -> Account:
    return replace(account, plan=replace(account.plan, finished=False))
