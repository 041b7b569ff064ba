"""Every row of every selected table, against the source as it is now. It writes nothing."""

from dataclasses import asdict, replace

from transfer.compare.difference import Difference
from transfer.engines.contracts.target import Session
from transfer.failpoints import failpoint
from transfer.ledger.state import LedgerState
from transfer.model.plan import TablePlan
from transfer.model.tables import Split
from transfer.planning.plan import fit_to
from transfer.resuming.check import chooser, suspect, verdict
from transfer.resuming.observe import observe_targets
from transfer.runtime.recorder import Context
from transfer.safety.reasons import Code, Refused

_HARMLESS = (Code.NO_LOCK, Code.TARGET_HAS_RULES, Code.WRONG_PHASE, Code.STAGING_GONE)


def compare_all(context: Context, session: Session, state: LedgerState) -> list[Difference]:
    context.enter("compare")
    context.newcomers.recall([table.plan for table in state.tables], state.selection)
    left, found, tables = observe_targets(context, session, state, checksum=False)
    snapshot = context.open_snapshot(chooser(state), session)
    failpoint("compare")
    reasons = verdict(context, state, snapshot, left, found)
    if fatal := [r for r in reasons if not r.repairable and r.code not in _HARMLESS]:
        raise Refused(fatal)
    sides = [
        (suspect(context, snapshot, table).plan, bool(now.shape))
        for table, now in zip(tables, found, strict=True)
    ]
    planned = {plan.source.name for plan, _ in sides}
    for name in (t.name for t in snapshot.evidence.tables if t.name not in planned):
        source, size = snapshot.describe(name)
        fitted = fit_to(context, session, source, name, None)
        sides.append((TablePlan(-1, source, fitted, Split(), size, False), False))
    with context.comparer(None, session) as comparer:
        compared = [comparer.compare(p, range(p.split.chunks), there) for p, there in sides]
    counts = [asdict(replace(difference, examples=())) for difference in compared]
    detail = {"run": context.run, "equal": not any(compared), "tables": counts}
    context.store.add_event(context.job.name, "verified", detail)
    return compared
