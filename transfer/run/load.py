"""The load phase: hand out the chunks, and record each as it commits."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from threading import Lock

from trackingdb.logs import Level
from transfer.crew import Crew, hire
from transfer.engines.books import Books
from transfer.engines.rejects import Rejects
from transfer.errors import Stopped
from transfer.failpoints import failpoint
from transfer.model.plan import TablePlan
from transfer.run.chunk import Chunk, Connections, Copied, copy_chunk, pending
from transfer.run.cluster.coordinator import connected
from transfer.run.context import Context, chunk_row
from transfer.run.throttle import Throttle
from transfer.shaping.shaper import too_many

_LOGGED_ROWS = 1000

Copier = Callable[[Chunk], Copied]


class LocalAllowance:
    """For the threads of one process."""

    def __init__(self, most: int, used: int) -> None:
        self.most, self._used, self._lock = most, used, Lock()

    def take(self, table: str, rows: int) -> None:
        with self._lock:
            if rows and self._used + rows > self.most:
                raise too_many(table, self.most)
            self._used += rows


def load(context: Context, books: Books) -> None:
    # Largest first, so that the last chunks in flight are small ones.
    accounts = sorted(books.accounts, key=lambda account: -account.plan.size.bytes)
    control, sampled = context.control, _LOGGED_ROWS * context.logs(Level.ROW)
    chunks = [chunk for account in accounts for chunk in pending(account, books.epoch, sampled)]

    def admit(chunk: Chunk) -> bool:
        control.checkpoint()
        table = control.numbered[chunk.plan.number]
        if control.finish_tables and not table.begun:
            raise Stopped
        admitted = not control.pause.is_set() and throttle.admit(_expected_rows(chunk.plan))
        table.begun |= admitted
        return admitted

    with _copiers(context, books, chunks) as crew:
        throttle = Throttle(context.job.settings.max_rows_per_second)
        for plan, copied in crew.run(
            lambda copy, c: (c.plan, copy(c)), chunks, admit, context.rest
        ):
            entry = copied.entry
            throttle.settle(_expected_rows(plan), entry.written.tally.rows)
            control.numbered[entry.table].rows += entry.written.tally.rows
            control.numbered[entry.table].chunks_left -= 1
            failpoint("before-tracking")
            _log(context, copied)
            if context.journal:
                row = chunk_row(plan, entry, copied.seconds)
                context.journal.add_chunk(row, **asdict(entry.handled))


@contextmanager
def _copiers(context: Context, books: Books, chunks: list[Chunk]) -> Iterator[Crew[Copier]]:
    """A thread either copies its chunk, or waits while a worker of the cluster does."""
    if address := context.job.settings.cluster:
        with connected(context, address) as cluster:
            remote: Copier = cluster.copy
            with hire(min(cluster.size, len(chunks)), lambda: nullcontext(remote)) as crew:
                yield crew
        return
    readers, raw = context.readers(books), all(chunk.raw for chunk in chunks)
    rejected = sum(account.handled.rejected for account in books.accounts)
    allowance = LocalAllowance(context.job.settings.max_rejects, rejected)

    @contextmanager
    def connect() -> Iterator[Copier]:
        with closing(readers(raw)) as reader, context.session(write=True) as (session, ledger):
            rejects = Rejects(session, context.run)
            yield partial(copy_chunk, Connections(reader, session, ledger, rejects, allowance))

    with hire(min(context.options.workers, len(chunks)), connect) as crew:
        yield crew


def _expected_rows(plan: TablePlan) -> int:
    return plan.size.rows // plan.split.chunks


def _log(context: Context, copied: Copied) -> None:
    entry, written = copied.entry, copied.entry.written
    table = context.control.numbered[entry.table]
    name, rows, seconds = table.name, written.tally.rows, copied.seconds
    context.log(Level.DETAILED, f"{name}: chunk {entry.chunk}, {rows:,} rows in {seconds:.2f} s")
    context.log(Level.DEBUG, f"{name}: {written.bytes:,} bytes, transaction {written.transaction}")
    if copied.sample:
        context.log(Level.ROW, f"{name}:", *copied.sample)
    if not table.chunks_left:
        context.log(Level.BASIC, f"{name}: loaded, {table.rows:,} rows")
