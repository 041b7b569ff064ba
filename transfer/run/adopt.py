"""Bring the ledger, and any rows that differ, up to the new view: all of it or none."""

from dataclasses import replace

from transfer.compare.comparer import comparing
from transfer.compare.difference import Difference
from transfer.engines.ledger import Books, Ledger
from transfer.engines.protocols import Session
from transfer.run.check import Finding, Suspect
from transfer.run.context import Context
from transfer.run.failpoints import failpoint
from transfer.run.prepare import claim, create_tables


def adopt(
    context: Context, session: Session, ledger: Ledger, books: Books, finding: Finding
) -> list[Difference]:
    """Returns what was repaired."""
    differences = []
    accounts = tuple(suspect.account for suspect in finding.suspects)
    for run in finding.added.supersedes:
        context.target.evict(run)
    if accounts:
        context.enter("repair")
        create_tables(context, session, ledger, replace(books, accounts=accounts))
    with ledger.fenced(books.epoch):
        if accounts:
            differences = _repair(context, session, ledger, books, finding.suspects)
        if finding.added.tables:
            ledger.lock()
            ledger.forget(sorted(finding.added.supersedes))
            claim(context, session, ledger, finding.added)
        if context.view:
            ledger.set_evidence(context.view.evidence)
    for account, found in zip(accounts, differences, strict=True):
        if found and context.journal:
            context.journal.add_repair(
                account.plan.number, found.missing, found.extra, found.different
            )
    return differences


def _repair(
    context: Context, session: Session, ledger: Ledger, books: Books, suspects: list[Suspect]
) -> list[Difference]:
    differences = []
    with comparing(context.readers(books), context.options, context.control.compared) as comparer:
        for suspect in suspects:
            differences.append(comparer.compare(suspect.plan, suspect.chunks, session))
            if differences[-1]:
                comparer.repair(suspect.plan, session)
            tally = session.tally(suspect.plan.target, checksum=True)
            ledger.replan(replace(suspect.account, repaired=tally - suspect.account.loaded))
            failpoint("repair")
    return differences
