"""A repair is done only once the target has been seen to hold what was written."""

from dataclasses import replace

from transfer.capture.round import Round
from transfer.compare.difference import StillDiffers
from transfer.compare.recheck import recheck
from transfer.engines.ledger import Ledger
from transfer.model.plan import Tally
from transfer.run.context import Context


def confirm_repairs(context: Context, ledger: Ledger, epoch: int, done: Round) -> None:
    """After the round's commit. Raises `StillDiffers`, which leaves that commit in place."""
    wrong = recheck(done.receipts, done.sides.target, context.options, done.tick)
    if not wrong:
        return
    with ledger.fenced(epoch):
        for account in (done.accounts[number] for number in wrong):
            # The ledger must not vouch for these rows, or the next attempt would not compare them.
            ledger.adjust(replace(account, repaired=account.repaired + Tally(checksum=1)))
    raise StillDiffers(list(wrong.values()))
