"""Stopping a runner from another process. It needs only the tracking database."""

from time import sleep

from trackingdb.store import Store
from transfer.run.control import STOP


def stop(store: Store, job: str) -> bool:
    """Wait until the job's runner has gone. Returns whether there was one."""
    # Asked even if the lock is free: a runner may have lost it for a moment, and be taking it back.
    store.request(job, STOP)
    was_running = False
    while store.is_held(job):
        was_running = True
        # Asked again if need be: a runner that is just starting clears stale requests.
        if STOP not in store.requested(job):
            store.request(job, STOP)
        sleep(0.1)
    return was_running
