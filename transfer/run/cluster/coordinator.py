"""The runner's side: whether a job can use its cluster, and handing chunks to it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, cast

from transfer.engines.contracts.source import ExportsSnapshot, SharesSnapshot
from transfer.errors import BadUsage, Failed
from transfer.job.settings import MAX_WORKERS
from transfer.model.plan import Locking
from transfer.model.tables import Split
from transfer.phases.chunk import Chunk, Copied
from transfer.run.cluster import worker
from transfer.runtime.recorder import Context
from transfer.workers import worker_pool

if TYPE_CHECKING:
    from transfer.run.cluster.scheduler import Scheduler


class Cluster:
    """One whose workers have all shown that they can do the job."""

    def __init__(self, context: Context, scheduler: "Scheduler") -> None:
        job, settings = context.job, context.job.settings
        self._context, self._scheduler = context, scheduler
        self._access = worker.Access(
            str(job.source),
            str(job.target),
            context.run,
            settings.lock_timeout,
            settings.max_rejects,
        )
        self._places = worker.places(context.source, context.target)
        threads = scheduler.threads()
        self.size = settings.workers or min(sum(threads.values()), MAX_WORKERS)
        with worker_pool(min(len(threads), self.size), lambda: nullcontext(self)) as pool:
            pool.finish(Cluster._examine, threads)

    def _examine(self, address: str) -> None:
        found = self._scheduler.run(partial(worker.look, self._access), address)
        for role, place in vars(self._places).items():
            if getattr(found, role) != place:
                raise Failed(
                    f"From the worker at {address}, the {role}'s URL leads to another database.",
                    "Name a host and a database that mean the same on every machine.",
                )

    def copy(self, chunks: list[Chunk]) -> list[Copied]:
        return [self._copy(chunk) for chunk in chunks]

    def _copy(self, chunk: Chunk) -> Copied:
        invitation = cast(ExportsSnapshot, self._context.snapshot).export_snapshot(
            chunk.plan.source.name
        )
        # A chunk has its own span, and has no use for the thousands of other bounds.
        light = replace(chunk, plan=replace(chunk.plan, split=Split()))
        return self._scheduler.run(
            partial(worker.copy, self._access, self._places, invitation, light)
        )


@contextmanager
def connected(context: Context, address: str) -> Iterator[Cluster]:
    _check_job(context)
    # Imported here, since Dask is an extra.
    from transfer.run.cluster.scheduler import Scheduler

    with closing(Scheduler(address, context.control.stop)) as scheduler:
        yield Cluster(context, scheduler)


def check_cluster(context: Context, reach: bool) -> None:
    """Raises whatever would keep the load off the job's cluster. Only with `reach` is it asked."""
    if (address := context.job.settings.cluster) and reach:
        with connected(context, address):
            pass
    elif address:
        _check_job(context)


def _check_job(context: Context) -> None:
    job, selection, reasons = context.job, context.selection, []
    if not isinstance(context.source, SharesSnapshot):
        reasons.append(f"a {job.source.engine} source cannot share its view with other machines")
    if selection.locking is Locking.NO_LOCK:
        reasons.append("with no-lock there is no view to share")
    if selection.staged:
        reasons.append("a staged job loads from files on this machine")
    if not context.target.on_server:
        reasons.append(f"a {job.target.engine} target is not a server that workers can reach")
    if not find_spec("distributed"):
        reasons.append("Dask is not installed (in transfer's own folder:  pip install '.[dask]')")
    if reasons:
        raise BadUsage(
            f"This job cannot run on a cluster: {'; '.join(reasons)}.",
            "To run it on this machine:  --cluster none",
        )
