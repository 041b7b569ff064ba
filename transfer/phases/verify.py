"""The verify phase: the target's counts against the ledger's. It needs no source."""

from transfer.engines.protocols import Session
from transfer.failpoints import failpoint
from transfer.ledger.state import Books
from transfer.model.plan import Tally
from transfer.runtime.context import Context
from transfer.safety.evidence import TargetState
from transfer.safety.reasons import Reason, Refused
from transfer.safety.verdict import judge_target


def verify_counts(context: Context, session: Session, books: Books) -> None:
    failpoint("verify")
    reasons: list[Reason] = []
    for account in books.accounts:
        context.control.checkpoint()
        table = account.plan.target
        left = TargetState(table.name, table.shape, Tally(account.tally.rows))
        found = TargetState(table.name, table.shape, session.tally(table, checksum=False))
        reasons += judge_target(left, found)
    if reasons:
        raise Refused(reasons)
