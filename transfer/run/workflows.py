"""An attempt with what the user put around it: the job's condition, and its scripts."""

from transfer.compare.difference import Difference
from transfer.model.plan import Phase
from transfer.run.attempt import attempt
from transfer.run.cluster.coordinator import check_cluster
from transfer.run.condition import await_condition
from transfer.run.scripts import Scripts
from transfer.runtime.recorder import Context
from transfer.runtime.request import Request


def whole_course(context: Context, order: Request, reached: Phase) -> list[Difference]:
    scripts, repaired = Scripts(context), []
    beginning, syncing = reached is Phase.PLAN, order.command == "sync"
    scripts.check()
    # Later on there may be nothing to load, and then the cluster need not be there.
    check_cluster(context, reach=beginning)
    closing = scripts.closing
    scripts.settle(order.scripts)
    order.scripts = None
    if not closing:
        if order.fresh:
            scripts.renew()
            order.fresh = False
        # A staged job is asked once it has its input. It must not empty the target before that.
        if syncing or (beginning and (order.clear or not context.selection.staged)):
            await_condition(context)
        scripts.run("before", every=beginning, syncing=syncing)
        repaired = attempt(context, order, reached)
    scripts.run("after", every=True, syncing=syncing)
    return repaired
