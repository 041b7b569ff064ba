"""The load phase: each chunk's rows and its ledger entry, in one target transaction."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from threading import Lock
from time import monotonic

from trackingdb.logs import Level
from transfer.crew import hire
from transfer.engines.books import Books, Entry
from transfer.engines.ledger import Ledger
from transfer.engines.protocols import Reader, Session
from transfer.engines.rejects import Rejects
from transfer.errors import Stopped, about
from transfer.failpoints import failpoint
from transfer.model.plan import TablePlan
from transfer.run.context import Context, chunk_row
from transfer.run.throttle import Throttle
from transfer.shaping.shaper import Sample, Shaper, copy_rows, too_many

_LOGGED_ROWS = 1000


@dataclass(frozen=True)
class Chunk:
    """Plain data: whoever holds connections to the view and the target can copy it."""

    plan: TablePlan
    number: int
    epoch: int
    sampled: int = 0
    """How many of its rows to log."""

    @property
    def expected_rows(self) -> int:
        return self.plan.size.rows // self.plan.split.chunks


class Allowance:
    """How many more rows the whole run may set aside."""

    def __init__(self, most: int, used: int) -> None:
        self.most, self._used, self._lock = most, used, Lock()

    def take(self, table: str, rows: int) -> None:
        with self._lock:
            if rows and self._used + rows > self.most:
                raise too_many(table, self.most)
            self._used += rows


@dataclass(frozen=True)
class Connections:
    reader: Reader
    session: Session
    ledger: Ledger
    rejects: Rejects
    allowance: Allowance


def load(context: Context, books: Books) -> None:
    # Largest first, so that the last chunks in flight are small ones.
    accounts = sorted(books.accounts, key=lambda account: -account.plan.size.bytes)
    sampled = _LOGGED_ROWS * context.logs(Level.ROW)
    chunks = [Chunk(a.plan, number, books.epoch, sampled) for a in accounts for number in a.pending]
    raw = not sampled and all(chunk.plan.fit.raw for chunk in chunks)
    control, readers = context.control, context.readers(books)
    rejected = sum(account.handled.rejected for account in accounts)
    allowance = Allowance(context.job.settings.max_rejects, rejected)

    @contextmanager
    def connect() -> Iterator[Connections]:
        with closing(readers(raw)) as reader, context.session(write=True) as (session, ledger):
            yield Connections(reader, session, ledger, Rejects(session, context.run), allowance)

    def admit(chunk: Chunk) -> bool:
        control.checkpoint()
        table = control.numbered[chunk.plan.number]
        if control.finish_tables and not table.begun:
            raise Stopped
        admitted = not control.pause.is_set() and throttle.admit(chunk.expected_rows)
        table.begun |= admitted
        return admitted

    with hire(min(context.options.workers, len(chunks)), connect) as crew:
        throttle = Throttle(context.job.settings.max_rows_per_second)
        for chunk, entry, seconds, sample in crew.run(copy_chunk, chunks, admit, context.rest):
            throttle.settle(chunk.expected_rows, entry.written.tally.rows)
            control.numbered[entry.table].rows += entry.written.tally.rows
            control.numbered[entry.table].chunks_left -= 1
            failpoint("before-tracking")
            _log(context, chunk, entry, seconds, sample)
            if context.journal:
                context.journal.add_chunk(
                    chunk_row(chunk.plan, entry, seconds), **asdict(entry.handled)
                )


def _log(context: Context, chunk: Chunk, entry: Entry, seconds: float, sample: Sample) -> None:
    name, table = chunk.plan.name, context.control.numbered[entry.table]
    rows, written = entry.written.tally.rows, entry.written
    context.log(Level.DETAILED, f"{name}: chunk {chunk.number}, {rows:,} rows in {seconds:.2f} s")
    context.log(Level.DEBUG, f"{name}: {written.bytes:,} bytes, transaction {written.transaction}")
    if sample:
        context.log(Level.ROW, f"{name}:", *sample)
    if not table.chunks_left:
        context.log(Level.BASIC, f"{name}: loaded, {table.rows:,} rows")


def copy_chunk(connections: Connections, chunk: Chunk) -> tuple[Chunk, Entry, float, Sample]:
    began, plan, session = monotonic(), chunk.plan, connections.session
    span = plan.split.span(chunk.number)
    shaper = Shaper(plan, session.dialect, connections.allowance.most, chunk.sampled)
    with (
        about(plan.name),
        connections.ledger.fenced(chunk.epoch, lambda: failpoint("before-commit")),
    ):
        written = copy_rows(connections.reader, session, shaper, [(None, span)])
        connections.allowance.take(plan.name, len(shaper.rejects))
        connections.rejects.add(plan.name, shaper.rejects)
        entry = Entry(plan.number, chunk.number, chunk.epoch, written, shaper.handled)
        connections.ledger.add_chunk(entry)
        failpoint("before-fence")
    failpoint("after-commit")
    return chunk, entry, monotonic() - began, shaper.sample
