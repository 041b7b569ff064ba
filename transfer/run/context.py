"""What the phases share while one process works on a run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from trackingdb.journal import Journal
from trackingdb.store import Store
from transfer.compare.comparer import Comparer, Sides, comparing
from transfer.engines.ledger import Books, Entry, Ledger
from transfer.engines.protocols import Choose, Options, Readers, Session, Source, Target, View
from transfer.engines.rejects import Rejects
from transfer.engines.staging import StagedReader, Staging
from transfer.errors import BadUsage
from transfer.job.definition import Job
from transfer.job.home import home
from transfer.model.plan import Phase, Selection, TablePlan
from transfer.run import remarks
from transfer.run.control import Control, TableProgress
from transfer.safety.reasons import already_running


@dataclass
class Context:
    job: Job
    run: str
    store: Store
    source: Source
    target: Target
    options: Options
    control: Control
    holder: str = field(default_factory=lambda: uuid4().hex)
    """This runner's name in the ledger."""
    journal: Journal | None = None
    """The current attempt's, unless the command only looks."""
    view: View | None = None
    epoch: int | None = None
    """The last that this runner raised."""
    reached: bool = False
    """Both databases have answered once, so a failure to connect is an outage and not a typo."""

    @property
    def selection(self) -> Selection:
        chosen = self.job.settings.selection
        return replace(chosen, staged=chosen.staged or getattr(self.source, "always_staged", False))

    @property
    def same_engine(self) -> bool:
        return self.job.source.engine == self.job.target.engine

    @property
    def staging(self) -> Staging:
        return staging_of(self.run)

    def readers(self, books: Books | None) -> Readers:
        """Where the rows come from: the staged files while any is still to load, else the view."""
        if self.view and not (books and books.loading_from_files):
            return self.view.reader
        plans = [account.plan for account in books.accounts] if books else []
        return lambda _: StagedReader(self.staging, plans)

    def comparer(self, books: Books | None, session: Session) -> AbstractContextManager[Comparer]:
        """Against the view, unless `books` are given and are being loaded from files."""
        sides = Sides(
            self.readers(books), session, Rejects(session, self.run), self.job.settings.max_rejects
        )
        return comparing(sides, self.options, self.control.compared)

    def open_view(self, choose: Choose, target: Session) -> View:
        """The view outlives a failed attempt, so trouble in the target costs no proof."""
        if self.view and not self.view.alive():
            self.release_view()
        if not self.view:
            self.view = self.source.open_view(choose, self.job.settings.locking)
        if self.view.place == target.place:
            raise BadUsage("The source and the target are the same database.")
        if target.place.startswith(f"{self.view.place}@"):
            raise BadUsage("The source is a replica of the target, so they are the same database.")
        self.reached = True
        return self.view

    def release_view(self) -> None:
        if self.view:
            self.view.close()
            self.view = None

    @contextmanager
    def session(self, write: bool) -> Iterator[tuple[Session, Ledger]]:
        with closing(self.target.connect(self.run, write)) as session:
            yield session, Ledger(session, self.run)

    def enter(self, phase: Phase | str) -> None:
        """A plain string names a step that is timed but does not move the run on."""
        self.control.checkpoint()
        self.control.phase = str(phase)
        if self.journal:
            self.journal.begin_phase(str(phase), of_run=isinstance(phase, Phase))

    def claimed(self, epoch: int) -> None:
        self.epoch, self.reached = epoch, True
        if self.journal:
            transaction = self.view.evidence.transaction if self.view else None
            self.journal.claimed(epoch, transaction, **described(self.job))

    def still_holds(self, books: Books) -> None:
        if books.holder != self.holder:
            raise already_running("a later attempt has taken over the target's ledger")

    def follow(self, books: Books) -> None:
        """Bring the tracking database and the display into line with the ledger."""
        self.control.tables = [
            TableProgress(a.plan.name, a.tally.rows, a.plan.size.rows, len(a.pending))
            for a in books.accounts
        ]
        tables = [
            {
                "number": account.plan.number,
                "name": account.plan.name,
                "chunks": account.plan.split.chunks,
                "estimated_rows": account.plan.size.rows,
                "repaired_rows": account.repaired.rows,
                "rejected": account.handled.rejected,
                "replaced": account.handled.replaced,
                "notes": remarks.notes(account.plan, self.job.settings.names_asked_for),
                "left_behind": account.plan.target.structure.left_behind,
            }
            for account in books.accounts
        ]
        chunks = [chunk_row(a.plan, entry, 0) for a in books.accounts for entry in a.entries]
        if self.journal:
            self.journal.follow_ledger(tables, chunks, books.evidence.left_behind)


def staging_of(run: str) -> Staging:
    return Staging(home() / "staging" / run)


def described(job: Job) -> dict[str, Any]:
    return {"definition": job.stored(), "source": str(job.source), "target": str(job.target)}


def chunk_row(plan: TablePlan, entry: Entry, seconds: float) -> dict[str, Any]:
    span = plan.split.span(entry.chunk)
    return {
        "table_number": entry.table,
        "number": entry.chunk,
        "epoch": entry.epoch,
        "low": span.low,
        "high": span.high,
        "rows": entry.written.tally.rows,
        "bytes": entry.written.bytes,
        "seconds": seconds,
        "target_transaction": entry.written.transaction,
    }
