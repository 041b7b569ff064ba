"""Bring the ledger, and any rows that differ, up to the new view: all of it or none."""

from contextlib import ExitStack
from dataclasses import replace

from transfer.compare.comparer import comparing
from transfer.compare.difference import Difference
from transfer.engines.ledger import Books, Ledger
from transfer.engines.protocols import Session, View
from transfer.run.check import Finding
from transfer.run.context import Context
from transfer.run.failpoints import failpoint
from transfer.run.prepare import claim, create_tables


def adopt_view(
    context: Context, view: View, session: Session, ledger: Ledger, books: Books, finding: Finding
) -> list[Difference]:
    """Returns what was repaired."""
    differences = []
    for run in finding.added.supersedes:
        context.target.evict(run)
    if finding.suspects:
        context.enter("repair")
        create_tables(context, session, ledger, replace(books, accounts=tuple(finding.suspects)))
    with ledger.fenced(books.epoch), ExitStack() as stack:
        if finding.suspects:
            tick = context.control.compared
            comparer = stack.enter_context(comparing(view, context.options, tick))
        for account in finding.suspects:
            differences.append(comparer.compare(account.plan, account.committed, session))
            if differences[-1]:
                comparer.repair(account.plan, session)
            tally = session.tally(account.plan.target, checksum=True)
            ledger.set_repaired(account.plan, tally - account.loaded)
            failpoint("repair")
        if finding.added.tables:
            ledger.lock()
            ledger.forget(sorted(finding.added.supersedes))
            claim(context, session, ledger, finding.added)
        ledger.set_evidence(view.evidence)
    for account, found in zip(finding.suspects, differences, strict=True):
        if found and context.journal:
            context.journal.add_repair(
                account.plan.number, found.missing, found.extra, found.different
            )
    return differences
