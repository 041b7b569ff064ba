"""An attempt with what the user put around it: the job's condition, and its scripts."""

from trackingdb.states import State
from transfer.compare.difference import Difference
from transfer.model.plan import Phase
from transfer.run.attempt import attempt
from transfer.run.context import Context
from transfer.run.order import Order
from transfer.run.parking import await_condition
from transfer.run.scripts import Scripts


def whole_course(context: Context, order: Order, reached: Phase) -> list[Difference]:
    scripts, repaired = Scripts(context), []
    beginning, syncing = reached is Phase.PLAN, order.command == "sync"
    scripts.check()
    closing = scripts.closing
    scripts.settle(order.scripts)
    order.scripts = None
    if not closing:
        # A staged job is asked later, once it has its input.
        if syncing or (beginning and not context.selection.staged):
            await_condition(context)
        if syncing and order.was == State.COMPLETED:
            scripts.renew()
        order.was = None
        if beginning or syncing:
            scripts.run("before", syncing=not beginning)
        repaired = attempt(context, order, reached)
    scripts.run("after")
    return repaired
