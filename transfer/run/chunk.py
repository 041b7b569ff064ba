"""One chunk's rows and its ledger entry, in one target transaction: in a thread, or on a cluster."""

from dataclasses import dataclass
from time import monotonic
from typing import Protocol

from transfer.engines.books import Account, Entry
from transfer.engines.ledger import Ledger
from transfer.engines.protocols import Reader, Session
from transfer.engines.rejects import Rejects
from transfer.errors import about
from transfer.failpoints import failpoint
from transfer.model.plan import TablePlan
from transfer.model.tables import Span
from transfer.shaping.shaper import Sample, Shaper, copy_rows


@dataclass(frozen=True)
class Chunk:
    """Plain data: whoever holds connections to the view and the target can copy it."""

    plan: TablePlan
    number: int
    span: Span
    epoch: int
    sampled: int
    """How many of its rows to log."""

    @property
    def raw(self) -> bool:
        return self.plan.fit.raw and not self.sampled


@dataclass(frozen=True)
class Copied:
    entry: Entry
    seconds: float
    sample: Sample


class Allowance(Protocol):
    """How many rows the whole run may set aside."""

    @property
    def most(self) -> int: ...

    def take(self, table: str, rows: int) -> None:
        """Within the chunk's transaction. Raises if they are too many."""


@dataclass(frozen=True)
class Connections:
    reader: Reader
    session: Session
    ledger: Ledger
    rejects: Rejects
    allowance: Allowance


def pending(account: Account, epoch: int, sampled: int = 0) -> list[Chunk]:
    plan = account.plan
    return [Chunk(plan, n, plan.split.span(n), epoch, sampled) for n in account.pending]


def copy_chunk(connections: Connections, chunk: Chunk) -> Copied:
    began, plan, session = monotonic(), chunk.plan, connections.session
    shaper = Shaper(plan, session.dialect, connections.allowance.most, chunk.sampled)
    with (
        about(plan.name),
        connections.ledger.fenced(chunk.epoch, lambda: failpoint("before-commit")),
    ):
        written = copy_rows(connections.reader, session, shaper, [(None, chunk.span)])
        connections.allowance.take(plan.name, len(shaper.rejects))
        connections.rejects.add(plan.name, shaper.rejects)
        entry = Entry(plan.number, chunk.number, chunk.epoch, written, shaper.handled)
        connections.ledger.add_chunk(entry)
        failpoint("before-fence")
    failpoint("after-commit")
    return Copied(entry, monotonic() - began, shaper.sample)
