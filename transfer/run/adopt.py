"""Bring the ledger, and any rows that differ, up to the new view: all of it or none."""

from dataclasses import replace

from transfer.compare.comparer import Comparer
from transfer.compare.difference import Difference
from transfer.engines.ledger import Account, Books, Ledger
from transfer.engines.protocols import Session
from transfer.engines.rejects import Rejects
from transfer.errors import Failed
from transfer.run.check import Finding
from transfer.run.context import Context
from transfer.run.failpoints import failpoint
from transfer.run.finalize import drop_foreign_keys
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
    # A table that was dropped took with it the foreign keys that led to it.
    remade = any(
        a.plan.finished and not accounts.get(a.plan.number, a).plan.finished for a in books.accounts
    )
    if remade or ((finding.suspects or books.loading) and _foreign_keys_would_fire(session, books)):
        # Apart from the repair, whose readers would wait for the locks that this takes.
        with ledger.fenced(books.epoch):
            drop_foreign_keys(session, [account.plan for account in books.accounts])
            for account in books.accounts:
                ledger.replan(_unfinished(account))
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
            if (after := accounts.get(before.plan.number, before)) != before:
                ledger.replan(after if _same_parts(before, after) else _unfinished(after))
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


def _same_parts(before: Account, after: Account) -> bool:
    """A table is finalized again if the source's has gained an index, a constraint or the like."""
    then, now = (
        replace(a.plan.target.structure, counters=(), left_behind=()) for a in (before, after)
    )
    return then == now


def _unfinished(account: Account) -> Account:
    return replace(account, plan=replace(account.plan, finished=False))
