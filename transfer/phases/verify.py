"""The verify phase: the target's counts against the ledger's. It needs no source."""

from transfer.engines.contracts.target import Session
from transfer.failpoints import failpoint
from transfer.ledger.state import LedgerState
from transfer.model.plan import RowTotals
from transfer.runtime.recorder import Context
from transfer.safety.evidence import TargetState
from transfer.safety.reasons import Reason, Refused
from transfer.safety.verdict import judge_target


def verify_counts(context: Context, session: Session, state: LedgerState) -> None:
    failpoint("verify")
    reasons: list[Reason] = []
    for table in state.tables:
        context.control.checkpoint()
        target = table.plan.target
        left = TargetState(target.name, target.shape, RowTotals(table.totals.rows))
        found = TargetState(target.name, target.shape, session.totals(target, checksum=False))
        reasons += judge_target(left, found)
    if reasons:
        raise Refused(reasons)
