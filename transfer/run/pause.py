"""Waiting out a pause, at a point where nothing is half done."""

from time import monotonic
from typing import TYPE_CHECKING

from trackingdb.queue import Queue
from trackingdb.states import State
from transfer.errors import SnapshotReleased
from transfer.model.plan import Locking

if TYPE_CHECKING:
    from transfer.runtime.recorder import Context

_POLL_SECONDS = 0.05


def rest(context: "Context") -> None:
    """The view is kept, so whatever is written meanwhile, the run can go on without a proof."""
    control, journal, settings = context.control, context.journal, context.job.settings
    if not journal or not (control.pause.is_set() or control.resting):
        return
    queue, patience = Queue(context.store), settings.pause_seconds
    if context.snapshot and settings.locking is Locking.UPDATE_LOCK:
        raise SnapshotReleased
    context.close_feed()
    control.resting = True
    journal.pause()
    queue.amend(context.job.name, control.ticket, placed=False, paused=True)
    give_up_at = monotonic() + (float("inf") if settings.locking is Locking.NO_LOCK else patience)

    def wait() -> None:
        control.wait(_POLL_SECONDS)
        if context.snapshot and monotonic() > give_up_at:
            raise SnapshotReleased

    while control.pause.is_set():
        wait()
    queue.amend(context.job.name, control.ticket, paused=False)
    while (entry := queue.entry(context.job.name)) and not entry.placed:
        if not queue.place(entry, entry.places or 1):
            journal.set_state(State.WAITING, "woken while every place is taken")
            wait()
    journal.wake(State.FOLLOWING if control.following else State.RUNNING)
    control.resting = False
