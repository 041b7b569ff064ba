"""The target's tables as they are now, beside what the ledger says of them."""

from dataclasses import replace

from transfer.engines.contracts.target import Session
from transfer.errors import BadUsage
from transfer.ledger.state import LedgerState, TableState
from transfer.model.mapping import Policy
from transfer.model.plan import BadValueCounts, Phase, RowTotals, TablePlan
from transfer.planning.columns import IncompatibleTable
from transfer.planning.plan import firing, fit_to
from transfer.runtime.recorder import Context
from transfer.safety.evidence import TargetState


def observe_targets(
    context: Context, session: Session, state: LedgerState, checksum: bool
) -> tuple[list[TargetState], list[TargetState], list[TableState]]:
    """Each table as it was left and as it is found, and its account fitted to what is found."""
    left, found, tables = [], [], []
    # A staged job makes its tables only once it has its input, and its condition holds.
    unprepared = state.phase is Phase.PREPARE or (
        state.selection.staged and not any(table.chunks for table in state.tables)
    )
    for table in state.tables:
        context.control.checkpoint()
        now, table_plan = _observe(context, session, state, table.plan, checksum)
        if state.loading_from_files and table_plan.fit.carried != table.plan.fit.carried:
            now = replace(now, unfit="its types no longer suit the staged files")
        not_yet_made = unprepared and not table.chunks and not now.shape
        shape = None if not_yet_made else table.plan.fit.shape
        policy = table.plan.fit.policy if table.bad_values != BadValueCounts() else Policy()
        left.append(TargetState(now.name, shape, table.totals, policy=policy))
        found.append(now)
        tables.append(replace(table, plan=table_plan))
    return left, found, tables


def _observe(
    context: Context, session: Session, state: LedgerState, planned: TablePlan, checksum: bool
) -> tuple[TargetState, TablePlan]:
    name = planned.target.name
    present = session.inspect(name)
    try:
        fitted = fit_to(context, session, planned.source, name, present)
    except (IncompatibleTable, BadUsage) as why:
        if isinstance(why, BadUsage) and state.selection == context.selection:
            raise
        return TargetState(
            name, (), RowTotals(), unfit=str(why), policy=planned.fit.policy
        ), planned
    target = replace(fitted.target, structure=planned.target.structure)
    # Staged files hold the values as they were fetched then.
    fetched = planned.fit.fetched if state.loading_from_files else fitted.fetched
    planned = replace(planned, fit=replace(fitted, target=target, fetched=fetched))
    if not present:
        now = TargetState(name, None, RowTotals(), policy=fitted.policy)
        return now, replace(planned, created=True, finished=False)
    totals = session.totals(fitted.target, checksum)
    rules = firing(present, [a.plan for a in state.tables])
    now = TargetState(name, fitted.shape, totals, rules=rules, policy=fitted.policy)
    return replace(now, lifted_by=present.lifted_by), planned
