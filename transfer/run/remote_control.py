"""Stopping, pausing and waking a runner from another process. It needs only the tracking database."""

from collections.abc import Callable, Sequence
from time import sleep

from trackingdb.queue import Queue
from trackingdb.states import ALLOWED, State
from trackingdb.store import Store
from transfer.errors import BadUsage
from transfer.model.plan import Phase
from transfer.reports.status import current_run, find_run
from transfer.runtime.control import FINISH_TABLES, PAUSE, STOP

_POLL_SECONDS = 0.1


def stop(store: Store, jobs: Sequence[str], finish_tables: bool = False) -> list[str]:
    """Wait until their runners have gone, and take them from the queue. Return those that were idle."""
    action, idle, left = FINISH_TABLES if finish_tables else STOP, set(jobs), list(jobs)
    while left:
        for job in [*left]:
            # The request is made even if the lock is free, since a runner may have lost it for a
            # moment. It is repeated, since a runner that is just starting clears stale requests.
            store.request(job, action)
            if store.is_held(job):
                idle.discard(job)
                continue
            with store.hold(job) as held:
                # A sync that had not begun leaves the job as complete as it was.
                waiting = store.state(job) == State.WAITING
                done = waiting and find_run(store, job).settled == State.COMPLETED
                state = None if done else State.STOPPED
                if held and Queue(store).leave(job, "stopped in the queue", state):
                    idle.discard(job)
                    if (run := current_run(store, job)).number > 1 and run.phase == Phase.PLAN:
                        store.discard_run(run)
            left = [each for each in left if each != job or not held]
        if left:
            sleep(_POLL_SECONDS)
    return [job for job in jobs if job in idle]


def pause(store: Store, jobs: Sequence[str], waiting: Callable[[str], None]) -> None:
    """Wait until each has paused or ended. `waiting` is called for each that has not yet."""
    for job in jobs:
        state = State(current_run(store, job).state)
        if State.PAUSED not in {state, *ALLOWED[state]}:
            raise BadUsage(f'"{job}" is {state}, so it cannot be paused.')
    left = list(jobs)
    while left := [j for j in left if State.PAUSED in ALLOWED[State(current_run(store, j).state)]]:
        for job in left:
            store.request(job, PAUSE)
            waiting(job)
        sleep(_POLL_SECONDS)


def wake(store: Store, job: str) -> bool:
    """Return whether it was paused, or about to be."""
    if not (PAUSE in store.requested(job) and store.is_held(job)):
        return False
    store.clear_requests(job, PAUSE)
    while current_run(store, job).state == State.PAUSED and PAUSE not in store.requested(job):
        sleep(_POLL_SECONDS / 2)
    return True
