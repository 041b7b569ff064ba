"""A quick check can show that a table's copied rows are unchanged. If it cannot, they are compared."""

from transfer.engines.contracts.source import Snapshot
from transfer.engines.sql.dialect import Dialect
from transfer.ledger.state import LedgerState, TableState
from transfer.model.plan import Locking
from transfer.model.tables import Span


def is_unchanged(
    table: TableState, state: LedgerState, snapshot: Snapshot | None, target: Dialect
) -> bool:
    """With no snapshot the rows come from staged files, whose checksums have been checked."""
    if not table.chunks or (snapshot and snapshot.evidence.view == state.evidence.view):
        return True
    if snapshot is None or not target.has_checksum:
        return target.has_checksum
    plan = table.plan
    # A filter or a view can depend on other tables, and no checksum covers rejected rows.
    if plan.fit.shaped.where or plan.source.name.is_view or table.bad_values.rejected:
        return False
    if state.evidence.is_overtaken(plan.source.name) or state.selection.locking is Locking.NO_LOCK:
        return False
    spans = [Span()] if plan.files else plan.split.spans(table.committed)
    return snapshot.unchanged(plan.source, spans, table.totals.rows, state.evidence)
