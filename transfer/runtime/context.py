"""What the phases share while one process works on a run."""

import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import Any
from uuid import uuid4

from trackingdb.database import TrackingError, now
from trackingdb.journal import Journal
from trackingdb.logs import Level
from trackingdb.store import Store
from transfer.capture.round import Round
from transfer.capture.watermark import WatermarkFeed
from transfer.capture.withheld import WithholdingFeed
from transfer.compare.comparer import Comparer, Sides, comparing
from transfer.engines.changes import Changes
from transfer.engines.feeds import Feed, Logged
from transfer.engines.protocols import Choose, Options, Readers, Session, Source, Target, View
from transfer.engines.registry import source_for, target_for
from transfer.engines.staging import StagedReader, Staging
from transfer.errors import BadUsage, Blocked
from transfer.job.definition import Job
from transfer.job.home import home
from transfer.ledger.ledger import Ledger
from transfer.ledger.rejects import Rejects
from transfer.ledger.state import Account, Books, Entry
from transfer.model.limits import Budget
from transfer.model.plan import Capture, Phase, Selection, TablePlan
from transfer.model.structure import Structure
from transfer.model.tables import TableName
from transfer.planning import notes as remarks
from transfer.planning.new_objects import Newcomers, skip_notes
from transfer.runtime.control import Control, TableProgress
from transfer.runtime.pause import rest
from transfer.safety.reasons import already_running

_READER_SECONDS = 3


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
    holding: bool = False
    """Whether the current attempt has raised it."""
    books: Books | None = None
    """As this runner last left them."""
    viewed_at: datetime = field(default_factory=now)
    structures: dict[TableName, Structure] = field(default_factory=dict)
    """As the view has given them."""
    unreliable: set[TableName] = field(default_factory=set)
    """Tables that the next round must compare, since their keys did not find their rows."""
    idle_feed: bool = False
    """The feed was made for a load that had kept no row."""
    _feed: Feed | None = None
    _changes: Changes | None = None
    answered: bool = False
    """Both databases have answered once, so a failure to connect is an outage and not a typo."""

    @classmethod
    def of(cls, job: Job, run: str, store: Store, scratch: Path, control: Control) -> "Context":
        settings, budget = job.settings, Budget(job.settings.memory_limit)
        options = Options(
            budget.workers(settings.worker_count),
            settings.lock_timeout,
            scratch,
            bool(settings.capture),
            budget,
            control.checkpoint,
            settings.hides,
            job.source.engine == job.target.engine,
        )
        source, target = source_for(job.source, options), target_for(job.target, options)
        return cls(job, run, store, source, target, options, control)

    @cached_property
    def selection(self) -> Selection:
        chosen = self.job.selection
        return replace(chosen, staged=chosen.staged or getattr(self.source, "always_staged", False))

    @cached_property
    def newcomers(self) -> Newcomers:
        return Newcomers(self.job, self._report_skip)

    def _report_skip(self, line: str) -> None:
        self.log(Level.MINIMAL, line)
        self.control.notes.append(line)
        if self.books and self.control.following:
            self.mirror(self.books)

    @property
    def same_engine(self) -> bool:
        return self.options.same_engine

    @property
    def staging(self) -> Staging:
        return staging_of(self.run)

    @property
    def feed(self) -> Feed:
        if self._feed is None:
            if self.selection.capture is Capture.WATERMARK:
                settings = self.job.settings
                self._feed = (
                    WithholdingFeed(self.job) if settings.hides else WatermarkFeed(settings)
                )
            elif isinstance(self.source, Logged):
                self._feed = self.source.feed(self.job.name, self.run)
            else:
                raise BadUsage(
                    f"A {self.job.source.engine} source has no log to follow.",
                    "Use --capture watermark, or leave it out and run:  transfer sync NAME",
                )
        return self._feed

    def prepare_feed(self, choose: Choose, anew: bool, needed: bool) -> None:
        # A view that is older than the feed would leave a gap between the two.
        self.release_view()
        self.idle_feed = anew and not needed
        if anew and self.selection.capture is Capture.LOG:
            self.enter("feed set-up")
        self.feed.prepare(self.newcomers.among(choose), anew)

    def close_feed(self) -> None:
        if self._feed:
            self._feed.close()

    def new_changes(self) -> Changes:
        """They last as long as the view."""
        self._changes = Changes(self.options.scratch, self.control.checkpoint)
        return self._changes

    def readers(self, books: Books | None) -> Readers:
        """Where the rows come from: the staged files while any is still to load, else the view."""
        if self.view and not (books and books.loading_from_files):
            return self.view.reader
        plans = [account.plan for account in books.accounts] if books else []
        return lambda _: StagedReader(self.staging, plans)

    def comparer(self, books: Books | None, session: Session) -> AbstractContextManager[Comparer]:
        """Against the view, unless `books` are given and are being loaded from files."""
        return comparing(self._sides(books, session), self.options, self.control.compared)

    def round(self, books: Books | None, session: Session, accounts: Iterable[Account]) -> Round:
        by_number = {account.plan.number: account for account in accounts}
        sides = self._sides(books, session)
        return Round(sides, self.options, self.control.compared, by_number, self.unreliable)

    def _sides(self, books: Books | None, session: Session) -> Sides:
        rejects = Rejects(session, self.run)
        return Sides(self.readers(books), session, rejects, self.job.settings.max_rejects)

    def open_view(self, choose: Choose, target: Session | None) -> View:
        """The view outlives a failed attempt, so trouble in the target costs no proof."""
        if self.view and not self.view.alive():
            self.release_view()
        if not self.view:
            self.viewed_at = now()
            self.view = self.source.open_view(
                self.newcomers.among(choose), self.job.settings.locking
            )
            self.log(
                Level.DEBUG,
                f"view opened at {self.view.evidence.transaction or 'its latest commit'}",
            )
        if target and self.view.place == target.place:
            raise BadUsage("The source and the target are the same database.")
        if target and target.place.startswith(f"{self.view.place}@"):
            raise BadUsage("The source is a replica of the target, so they are the same database.")
        self.answered = True
        return self.view

    def release_view(self) -> None:
        if self.view:
            self.view.close()
            self.view, self.structures = None, {}
        if self._changes:
            self._changes.close()
            self._changes = None

    @contextmanager
    def session(self, write: bool) -> Iterator[tuple[Session, Ledger]]:
        with closing(self._connect(write)) as session:
            yield session, Ledger(session, self.run, self.job.expressions)

    def _connect(self, write: bool) -> Session:
        """Between the rounds of a feed, a target file is open to readers, who come and go."""
        deadline = monotonic() + _READER_SECONDS * bool(self.selection.capture)
        while True:
            try:
                return self.target.connect(self.run, write)
            except Blocked:
                self.answered |= bool(self.selection.capture)
                if monotonic() >= deadline:
                    raise
                self.control.wait(0.01)

    def rest(self) -> None:
        rest(self)

    def logs(self, level: Level) -> bool:
        return level.within(self.job.settings.log_level)

    def log(self, level: Level, message: str, *data: object) -> None:
        if self.journal and self.logs(level):
            if not level.within(Level.MINIMAL):
                self.control.lines.extend([f"{message} {json.dumps(d)}" for d in data] or [message])
            # A line of the log is not worth an attempt.
            with suppress(TrackingError):
                self.store.log(self.journal.record, level, message, *data)

    def enter(self, phase: Phase | str) -> None:
        """A plain string names a step that is timed but does not move the run on."""
        self.control.checkpoint()
        self.rest()
        self.control.phase = str(phase)
        self.log(Level.BASIC, f"phase {phase}")
        if self.journal:
            self.journal.begin_phase(str(phase), of_run=isinstance(phase, Phase))

    def claimed(self, epoch: int) -> None:
        self.epoch, self.answered, self.holding = epoch, True, True
        if self.journal:
            transaction = self.view.evidence.transaction if self.view else None
            self.journal.claimed(epoch, transaction, **self.job.described())
        self.log(Level.DEBUG, f"epoch {epoch}, with {self.options.workers} workers")

    def still_holds(self, books: Books) -> None:
        if books.holder != self.holder:
            raise already_running("a later attempt has taken over the target's ledger")

    def show(self, books: Books) -> None:
        self.books = books
        self.control.numbered = {
            a.plan.number: TableProgress(
                a.plan.name, a.tally.rows, a.plan.size.rows, len(a.pending)
            )
            for a in books.accounts
        }

    def mirror(self, books: Books) -> None:
        """Bring the tracking database and the display into line with the ledger."""
        self.show(books)
        tables = [
            {
                "number": account.plan.number,
                "name": account.plan.name,
                "chunks": account.plan.split.chunks,
                "estimated_rows": account.plan.size.rows,
                "repaired_rows": account.repaired.rows,
                "rejected": account.handled.rejected,
                "replaced": account.handled.replaced,
                "notes": skip_notes(account.plan)
                + remarks.notes(account.plan, self.job.settings.names_asked_for),
                "types": remarks.retyped(account.plan),
                "left_behind": account.plan.target.structure.left_behind,
            }
            for account in books.accounts
        ]
        chunks = [chunk_row(a.plan, entry, 0) for a in books.accounts for entry in a.entries]
        if self.journal:
            left_behind = [*self.newcomers.left_behind, *books.evidence.left_behind]
            self.journal.follow_ledger(tables, chunks, left_behind)


def staging_of(run: str) -> Staging:
    return Staging(home() / "staging" / run)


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
