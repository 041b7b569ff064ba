"""The prepare phase: claim the tables in the ledger, then create them."""

from transfer.capture.feed import release_earlier
from transfer.engines.contracts.source import Snapshot
from transfer.engines.contracts.target import Session
from transfer.failpoints import failpoint
from transfer.ledger.ledger import Ledger
from transfer.ledger.rejects import Rejects
from transfer.ledger.state import LedgerState
from transfer.model.plan import Phase, RowTotals
from transfer.phases.finalize import drop_foreign_keys
from transfer.planning.plan import Plan
from transfer.runtime.recorder import Context, staging_of
from transfer.safety.evidence import TargetState
from transfer.safety.reasons import Refused
from transfer.safety.verdict import judge_start

# Each new table holds several of the server's locks until its transaction ends.
_TABLES_PER_TRANSACTION = 100


def begin_run(
    context: Context, snapshot: Snapshot, session: Session, ledger: Ledger, plan: Plan
) -> int:
    """Returns the run's first epoch."""
    earlier = {*plan.earlier_runs} | {run.id for run in context.store.all_runs(context.job.name)}
    for run in plan.earlier_runs:
        context.target.evict(run)
    with session.transaction():
        ledger.lock(for_feed=context.selection.capture is not None)
        # Before any row is touched, since some engines commit whatever is open when they meet DDL.
        drop_foreign_keys(
            session, [claim.plan for claim in ledger.claims().values() if claim.run in earlier]
        )
        if any(table.fit.policy.set_aside for table in plan.tables):
            Rejects(session, context.run).create()
        ledger.forget(sorted(earlier))
        Rejects(session, context.run).forget(sorted(earlier))
        epoch = ledger.open(
            context.job.name, context.runner_id, context.selection, snapshot.evidence
        )
        claim(context, session, ledger, plan)
        failpoint("prepare")
    for run in earlier - {context.run}:
        staging_of(run).remove()
    release_earlier(context, plan.earlier_runs)
    return epoch


def claim(context: Context, session: Session, ledger: Ledger, plan: Plan) -> None:
    """Within a transaction that has locked the ledger."""
    # Asked again under the lock, because another job may have started since the plan was made.
    claims = ledger.claims()
    owned = [
        TargetState(table.target.name, None, RowTotals(), owner=taken.job)
        for table in plan.tables
        if (taken := claims.get(ledger.place_of(table.target.name)))
    ]
    if reasons := judge_start(context.job.name, owned, clear=False):
        raise Refused(reasons)
    session.clear(plan.drop, plan.empty)
    ledger.add_tables(plan.tables)
    ledger.set_phase(Phase.PREPARE)


def create_tables(context: Context, session: Session, ledger: Ledger, state: LedgerState) -> None:
    """Those that are missing, so it can be run again."""
    missing = [a.plan.target for a in state.tables if not session.inspect(a.plan.target.name)]
    for start in range(0, len(missing), _TABLES_PER_TRANSACTION):
        context.control.checkpoint()
        tables = missing[start : start + _TABLES_PER_TRANSACTION]
        with ledger.fenced(state.epoch):
            for table in tables:
                session.create(table)
            failpoint("create-tables")
