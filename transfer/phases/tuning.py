"""Choosing the number of workers, where the job leaves it open."""

from collections.abc import Callable
from time import perf_counter

from transfer.config import RunConfig
from transfer.engines.contracts.source import Snapshot
from transfer.engines.contracts.target import Session
from transfer.runtime.target import TargetHandle

_FAR_SECONDS = 0.003


def tune_workers(
    config: RunConfig, target: TargetHandle, session: Session, snapshot: Snapshot | None
) -> None:
    """Over a slow link each worker spends much of its time waiting, so there are twice as many."""
    if config.settings.workers or target.was_full:
        return
    if _is_far(lambda: session.execute("SELECT 1")) or (snapshot and _is_far(snapshot.alive)):
        target.workers = config.options.budget.workers(2 * config.settings.worker_count)


def _is_far(round_trip: Callable[[], object]) -> bool:
    """It takes three slow trips in a row, since a busy machine can hold up any one."""
    for _ in range(3):
        began = perf_counter()
        round_trip()
        if perf_counter() - began < _FAR_SECONDS:
            return False
    return True
