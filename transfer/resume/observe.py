"""The target's tables as they are now, beside what the ledger says of them."""

from dataclasses import replace

from transfer.engines.protocols import Session
from transfer.errors import BadUsage
from transfer.ledger.state import Account, Books
from transfer.model.mapping import Policy
from transfer.model.plan import Handled, Phase, TablePlan, Tally
from transfer.planning.columns import Unfit
from transfer.planning.plan import firing, fit_to
from transfer.runtime.context import Context
from transfer.safety.evidence import TargetState


def observe_targets(
    context: Context, session: Session, books: Books, checksum: bool
) -> tuple[list[TargetState], list[TargetState], list[Account]]:
    """Each table as it was left and as it is found, and its account fitted to what is found."""
    left, found, accounts = [], [], []
    # A staged job makes its tables only once it has its input, and its condition holds.
    unprepared = books.phase is Phase.PREPARE or (
        books.selection.staged and not any(account.entries for account in books.accounts)
    )
    for account in books.accounts:
        context.control.checkpoint()
        state, table_plan = _observe(context, session, books, account.plan, checksum)
        if books.loading_from_files and table_plan.fit.carried != account.plan.fit.carried:
            state = replace(state, unfit="its types no longer suit the staged files")
        not_yet_made = unprepared and not account.entries and not state.shape
        shape = None if not_yet_made else account.plan.fit.shape
        policy = account.plan.fit.policy if account.handled != Handled() else Policy()
        left.append(TargetState(state.name, shape, account.tally, policy=policy))
        found.append(state)
        accounts.append(replace(account, plan=table_plan))
    return left, found, accounts


def _observe(
    context: Context, session: Session, books: Books, planned: TablePlan, checksum: bool
) -> tuple[TargetState, TablePlan]:
    name = planned.target.name
    present = session.inspect(name)
    try:
        fitted = fit_to(context, session, planned.source, name, present)
    except (Unfit, BadUsage) as why:
        if isinstance(why, BadUsage) and books.selection == context.selection:
            raise
        return TargetState(name, (), Tally(), unfit=str(why), policy=planned.fit.policy), planned
    target = replace(fitted.target, structure=planned.target.structure)
    # Staged files hold the values as they were fetched then.
    fetched = planned.fit.fetched if books.loading_from_files else fitted.fetched
    planned = replace(planned, fit=replace(fitted, target=target, fetched=fetched))
    if not present:
        state = TargetState(name, None, Tally(), policy=fitted.policy)
        return state, replace(planned, created=True, finished=False)
    tally = session.tally(fitted.target, checksum)
    rules = firing(present, [a.plan for a in books.accounts])
    state = TargetState(name, fitted.shape, tally, rules=rules, policy=fitted.policy)
    return replace(state, lifted_by=present.lifted_by), planned
