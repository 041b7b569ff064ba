"""Tables of the job in the target that loading again would otherwise leave behind, rows and all."""

from transfer.engines.contracts.source import Snapshot
from transfer.engines.contracts.target import Session
from transfer.job.patterns import select
from transfer.ledger.ledger import Ledger
from transfer.planning.plan import Plan
from transfer.runtime.recorder import Context


def clear_old_copies(
    context: Context, snapshot: Snapshot, session: Session, new: Plan, whole_job: bool
) -> None:
    """Adds them to what `new` clears. Only with `whole_job` are those of dropped tables among them."""
    ledger = Ledger(session, context.run)
    taken = {ledger.place_of(table.target.name) for table in new.tables}
    # A copy under an earlier name may hold in clear what the job now hides.
    moved = {table.source.name for table in new.tables if table.hidden}
    for place, claim in ledger.claims().items():
        name, copy = claim.plan.source.name, claim.plan.target.name
        if claim.job != context.job.name or place in taken:
            continue
        dropped = (
            whole_job and not snapshot.evidence.table(name) and select([name], context.selection)
        )
        if not ((dropped or name in moved) and (present := session.inspect(copy))):
            continue
        if claim.run != context.run:
            new.supersedes.append(claim)
        if claim.plan.created:
            new.drop.append(copy)
        else:
            new.empty.append(present.relation)
