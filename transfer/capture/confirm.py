"""A repair is done only once the target has been seen to hold what was written."""

from dataclasses import replace

from transfer.capture.apply import Round
from transfer.compare.difference import StillDiffers
from transfer.compare.recheck import recheck
from transfer.failpoints import failpoint
from transfer.ledger.ledger import Ledger
from transfer.model.plan import RowTotals
from transfer.runtime.recorder import Context
from transfer.safety.evidence import SourceEvidence


def unconfirmed(evidence: SourceEvidence, done: Round) -> SourceEvidence:
    """What the round's commit stores, so that a repair which is never read back is compared again."""
    repaired = {receipt.plan.source.name for receipt in done.receipts}
    return evidence.overtaken_for(repaired) if repaired else evidence


def confirm_repairs(
    context: Context, ledger: Ledger, epoch: int, done: Round, evidence: SourceEvidence
) -> None:
    """After the round's commit. Raises `StillDiffers`, which leaves that commit in place."""
    if not done.receipts:
        return
    failpoint("confirm")
    wrong = recheck(done.receipts, done.sides.target, context.options, done.tick)
    with ledger.fenced(epoch):
        ledger.set_evidence(evidence)
        for table in (done.tables[number] for number in wrong):
            # The ledger must not vouch for these rows, or the next attempt would not compare them.
            ledger.adjust(replace(table, repaired=table.repaired + RowTotals(checksum=1)))
    if wrong:
        raise StillDiffers(list(wrong.values()))
