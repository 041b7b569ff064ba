"""The worker count, where the job leaves it open or a server has no room for it."""

from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

from transfer.engines.contracts.target import Session
from transfer.runtime.recorder import Context

_FAR_SECONDS = 0.003


def tune_workers(context: Context, session: Session) -> None:
    """Over a slow link each worker spends much of its time waiting, so there are twice as many."""
    settings, options = context.job.settings, context.options
    trips = [
        lambda: session.execute("SELECT 1"),
        *([context.snapshot.alive] if context.snapshot else []),
    ]
    if not (settings.workers or context.control.crowded) and any(map(_is_far, trips)):
        context.options = replace(
            options, workers=options.budget.workers(2 * settings.worker_count)
        )


def with_fewer_workers(context: Context) -> None:
    """After a server has turned a connection away."""
    workers = max(1, context.options.workers // 2)
    context.options = replace(context.options, workers=workers)
    context.control.crowded = True


def _is_far(trip: Callable[[], object]) -> bool:
    """Three in a row, since a busy machine can hold up any one."""
    for _ in range(3):
        began = perf_counter()
        trip()
        if perf_counter() - began < _FAR_SECONDS:
            return False
    return True
