"""Which changes to the source's columns a run takes up, and which could uncover a hidden value."""

from transfer.engines.contracts.source import Snapshot
from transfer.engines.contracts.target import Session
from transfer.ledger.state import LedgerState
from transfer.model.plan import TablePlan
from transfer.model.tables import TableName
from transfer.planning.schema_changes import Alteration, evolve, is_altered
from transfer.runtime.recorder import Context
from transfer.safety.reasons import Reason, schema_changed


def altered_tables(
    context: Context, snapshot: Snapshot, session: Session, state: LedgerState
) -> dict[TableName, Alteration | Reason]:
    """A job with a feed takes up any change that loses nothing.

    Others only skip new columns, and follow a generated column's new expression.
    """
    then, now, newcomers = state.evidence, snapshot.evidence, context.newcomers
    found: dict[TableName, Alteration | Reason] = {}
    for table in state.tables:
        plan, name = table.plan, table.plan.source.name
        if state.selection.capture:
            let_in = bool(plan.source.skipped) and not newcomers.skipping
            wanted = let_in or is_altered(then, now, plan)
        else:
            old, new = then.table(name), now.table(name)
            wanted = newcomers.only_skips(old, new) or bool(old and old.recomputed_in(new))
        if wanted or plan.adding:
            found[name] = result = evolve(context, snapshot, session, table)
            if isinstance(result, Alteration) and (why := _uncovers(plan, result.table.plan)):
                found[name] = schema_changed(plan.name, "may have had a hidden column renamed", why)
    return found


def _uncovers(old: TablePlan, new: TablePlan) -> str | None:
    """Masks go by name, so values that take another column's name would arrive in clear."""
    if not set(old.hidden).difference(old.source.skipped):
        return None
    then = [column.name for column in old.source.columns if column.name not in old.source.skipped]
    now = [column.name for column in new.source.columns if column.name in then]
    if gone := set(old.masked).difference(now):
        return f'the masked column "{min(gone)}" was dropped or renamed'
    if [name for name in then if name in now] != now:
        return f"its columns are now in another order: {', '.join(now)}"
    return None
