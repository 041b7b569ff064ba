"""The load phase: hand out the chunks, and record each as it commits."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import astuple
from functools import partial
from threading import Lock

from trackingdb.logs import Level
from transfer.errors import Stopped
from transfer.failpoints import failpoint
from transfer.ledger.rejects import Rejects
from transfer.ledger.state import LedgerState
from transfer.phases.chunk import Chunk, Connections, Copied, copy_chunks, pending
from transfer.phases.throttle import Throttle
from transfer.run.cluster.coordinator import connected
from transfer.runtime.recorder import Context, chunk_row
from transfer.shaping.shaper import too_many
from transfer.workers import WorkerPool, group_small, worker_pool

_LOGGED_ROWS = 1000

Copier = Callable[[list[Chunk]], list[Copied]]


class LocalAllowance:
    """For the threads of one process."""

    def __init__(self, most: int, used: int) -> None:
        self.most, self._used, self._lock = most, used, Lock()

    def take(self, table: str, rows: int) -> None:
        with self._lock:
            if rows and self._used + rows > self.most:
                raise too_many(table, self.most)
            self._used += rows


def load(context: Context, state: LedgerState) -> None:
    # Largest first, so that the last chunks in flight are small ones.
    tables = sorted(state.tables, key=lambda table: -table.plan.size.bytes)
    control, sampled = context.control, _LOGGED_ROWS * context.logs(Level.ROW)
    chunks = (chunk for table in tables for chunk in pending(table, state.epoch, sampled))
    # On a cluster each chunk commits by itself, so a bundle would only make them queue.
    alone = bool(context.job.settings.cluster)
    tasks = group_small(chunks, lambda chunk: chunk.plan.small and not alone)

    def admit(task: list[Chunk]) -> bool:
        control.checkpoint()
        tables = [control.numbered[chunk.plan.number] for chunk in task]
        if control.finish_tables and not tables[0].begun:
            raise Stopped
        admitted = not control.pause.is_set() and throttle.admit(_expected_rows(task))
        for table in tables:
            table.begun |= admitted
        return admitted

    with _copiers(context, state, tasks) as pool:
        throttle = Throttle(context.job.settings.max_rows_per_second)
        for task, done in pool.run(lambda copy, t: (t, copy(t)), tasks, admit, context.rest):
            throttle.settle(_expected_rows(task), sum(c.entry.written.totals.rows for c in done))
            _record(context, task, done)


def _record(context: Context, task: list[Chunk], done: list[Copied]) -> None:
    for copied in done:
        table = context.control.numbered[copied.entry.table]
        table.rows += copied.entry.written.totals.rows
        table.chunks_left -= 1
    failpoint("before-tracking")
    for copied in done:
        _log(context, copied)
    if context.journal:
        context.journal.add_chunks(
            [chunk_row(k.plan, c.entry, c.seconds) for k, c in zip(task, done, strict=True)],
            {c.entry.table: astuple(c.entry.bad_values) for c in done},
        )


@contextmanager
def _copiers(
    context: Context, state: LedgerState, tasks: list[list[Chunk]]
) -> Iterator[WorkerPool[Copier]]:
    """A thread either copies its chunk, or waits while a worker of the cluster does."""
    if address := context.job.settings.cluster:
        with connected(context, address) as cluster:
            remote: Copier = cluster.copy
            with worker_pool(min(cluster.size, len(tasks)), lambda: nullcontext(remote)) as pool:
                yield pool
        return
    readers, raw = context.readers(state), all(chunk.raw for task in tasks for chunk in task)
    rejected = sum(table.bad_values.rejected for table in state.tables)
    allowance = LocalAllowance(context.job.settings.max_rejects, rejected)

    @contextmanager
    def connect() -> Iterator[Copier]:
        with closing(readers(raw)) as reader, context.session(write=True) as (session, ledger):
            rejects = Rejects(session, context.run)
            yield partial(copy_chunks, Connections(reader, session, ledger, rejects, allowance))

    with worker_pool(min(context.options.workers, len(tasks)), connect) as pool:
        yield pool


def _expected_rows(task: list[Chunk]) -> int:
    return sum(chunk.plan.size.rows // chunk.plan.split.chunks for chunk in task)


def _log(context: Context, copied: Copied) -> None:
    entry, written = copied.entry, copied.entry.written
    table = context.control.numbered[entry.table]
    name, rows, seconds = table.name, written.totals.rows, copied.seconds
    context.log(Level.DETAILED, f"{name}: chunk {entry.chunk}, {rows:,} rows in {seconds:.2f} s")
    context.log(Level.DEBUG, f"{name}: {written.bytes:,} bytes, transaction {written.transaction}")
    if copied.sample:
        context.log(Level.ROW, f"{name}:", *copied.sample)
    if not table.chunks_left:
        context.log(Level.BASIC, f"{name}: loaded, {table.rows:,} rows")
