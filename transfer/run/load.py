"""The load phase: each chunk's rows and its ledger entry, in one target transaction."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from threading import Lock
from time import monotonic

from transfer.crew import hire
from transfer.engines.ledger import Books, Entry, Ledger
from transfer.engines.protocols import Reader, Session
from transfer.engines.rejects import Rejects
from transfer.errors import about
from transfer.failpoints import failpoint
from transfer.model.plan import TablePlan
from transfer.run.context import Context, chunk_row
from transfer.run.throttle import Throttle
from transfer.shaping.shaper import Shaper, copy_rows, too_many


@dataclass(frozen=True)
class Chunk:
    """Plain data: whoever holds connections to the view and the target can copy it."""

    plan: TablePlan
    number: int
    epoch: int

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
    chunks = [Chunk(a.plan, number, books.epoch) for a in accounts for number in a.pending]
    raw = all(chunk.plan.fit.raw for chunk in chunks)
    control, readers = context.control, context.readers(books)
    rejected = sum(account.handled.rejected for account in accounts)
    allowance = Allowance(context.job.settings.max_rejects, rejected)

    @contextmanager
    def connect() -> Iterator[Connections]:
        with closing(readers(raw)) as reader, context.session(write=True) as (session, ledger):
            yield Connections(reader, session, ledger, Rejects(session, context.run), allowance)

    def admit(chunk: Chunk) -> bool:
        control.checkpoint()
        control.numbered[chunk.plan.number].begun = True
        return throttle.admit(chunk.expected_rows)

    with hire(min(context.options.workers, len(chunks)), connect) as crew:
        throttle = Throttle(context.job.settings.max_rows_per_second)
        for chunk, entry, seconds in crew.run(copy_chunk, chunks, admit):
            throttle.settle(chunk.expected_rows, entry.written.tally.rows)
            control.numbered[entry.table].rows += entry.written.tally.rows
            control.numbered[entry.table].chunks_left -= 1
            failpoint("before-tracking")
            if context.journal:
                context.journal.add_chunk(
                    chunk_row(chunk.plan, entry, seconds), **asdict(entry.handled)
                )


def copy_chunk(connections: Connections, chunk: Chunk) -> tuple[Chunk, Entry, float]:
    began, plan, session = monotonic(), chunk.plan, connections.session
    span = plan.split.span(chunk.number)
    shaper = Shaper(plan, session.dialect, connections.allowance.most)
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
    return chunk, entry, monotonic() - began
