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
from trackingdb.logs import Level
from trackingdb.recorder import AttemptRecorder
from trackingdb.store import Store
from transfer.capture.apply import Round
from transfer.capture.hidden_watermark import WithholdingFeed
from transfer.capture.watermark import WatermarkFeed
from transfer.compare.comparer import Comparer, Sides, comparing
from transfer.engines.changes import Changes
from transfer.engines.contracts.base import Options
from transfer.engines.contracts.feed import Feed, HasLog
from transfer.engines.contracts.source import Choose, Readers, Snapshot, Source
from transfer.engines.contracts.target import Session, Target
from transfer.engines.registry import source_for, target_for
from transfer.engines.staging import StagedReader, Staging
from transfer.errors import BadUsage, Blocked
from transfer.job.definition import Job
from transfer.job.home import home
from transfer.ledger.ledger import Ledger
from transfer.ledger.rejects import Rejects
from transfer.ledger.state import ChunkRecord, LedgerState, TableState
from transfer.model.limits import Budget
from transfer.model.plan import Capture, Phase, Selection, TablePlan
from transfer.model.structure import Structure
from transfer.model.tables import TableName
from transfer.planning import notes as remarks
from transfer.planning.new_objects import Newcomers, skip_notes
from transfer.run.pause import rest
from transfer.runtime.control import Control, TableProgress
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
    runner_id: str = field(default_factory=lambda: uuid4().hex)
    """This runner's name in the ledger."""
    journal: AttemptRecorder | None = None
    """The current attempt's, unless the command only looks."""
    snapshot: Snapshot | None = None
    epoch: int | None = None
    """The last that this runner raised."""
    holding: bool = False
    """Whether the current attempt has raised it."""
    state: LedgerState | None = None
    """As this runner last left them."""
    snapshot_at: datetime = field(default_factory=now)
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
        return replace(chosen, staged=chosen.staged or self.source.always_staged)

    @cached_property
    def newcomers(self) -> Newcomers:
        return Newcomers(self.job, self._report_skip)

    def _report_skip(self, line: str) -> None:
        self.log(Level.MINIMAL, line)
        self.control.notes.append(line)
        if self.state and self.control.following:
            self.mirror(self.state)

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
            elif isinstance(self.source, HasLog):
                self._feed = self.source.feed(self.job.name, self.run)
            else:
                raise BadUsage(
                    f"A {self.job.source.engine} source has no log to follow.",
                    "Use --capture watermark, or leave it out and run:  transfer sync NAME",
                )
        return self._feed

    def prepare_feed(self, choose: Choose, new_feed: bool, needed: bool) -> None:
        # A view that is older than the feed would leave a gap between the two.
        self.release_snapshot()
        self.idle_feed = new_feed and not needed
        if new_feed and self.selection.capture is Capture.LOG:
            self.enter("feed set-up")
        self.feed.prepare(self.newcomers.among(choose), new_feed)

    def close_feed(self) -> None:
        if self._feed:
            self._feed.close()

    def new_changes(self) -> Changes:
        """They last as long as the view."""
        self._changes = Changes(self.options.scratch, self.control.checkpoint)
        return self._changes

    def readers(self, state: LedgerState | None) -> Readers:
        """Where the rows come from: the staged files while any is still to load, else the view."""
        if self.snapshot and not (state and state.loading_from_files):
            return self.snapshot.reader
        plans = [table.plan for table in state.tables] if state else []
        return lambda _: StagedReader(self.staging, plans)

    def comparer(
        self, state: LedgerState | None, session: Session
    ) -> AbstractContextManager[Comparer]:
        """Against the view, unless `books` are given and are being loaded from files."""
        return comparing(self._sides(state, session), self.options, self.control.compared)

    def round(
        self, state: LedgerState | None, session: Session, tables: Iterable[TableState]
    ) -> Round:
        by_number = {table.plan.number: table for table in tables}
        sides = self._sides(state, session)
        return Round(sides, self.options, self.control.compared, by_number, self.unreliable)

    def _sides(self, state: LedgerState | None, session: Session) -> Sides:
        rejects = Rejects(session, self.run)
        return Sides(self.readers(state), session, rejects, self.job.settings.max_rejects)

    def open_snapshot(self, choose: Choose, target: Session | None) -> Snapshot:
        """The view outlives a failed attempt, so trouble in the target costs no proof."""
        if self.snapshot and not self.snapshot.alive():
            self.release_snapshot()
        if not self.snapshot:
            self.snapshot_at = now()
            self.snapshot = self.source.open_snapshot(
                self.newcomers.among(choose), self.job.settings.locking
            )
            self.log(
                Level.DEBUG,
                f"view opened at {self.snapshot.evidence.transaction or 'its latest commit'}",
            )
        if target and self.snapshot.database_id == target.database_id:
            raise BadUsage("The source and the target are the same database.")
        if target and target.database_id.startswith(f"{self.snapshot.database_id}@"):
            raise BadUsage("The source is a replica of the target, so they are the same database.")
        self.answered = True
        return self.snapshot

    def release_snapshot(self) -> None:
        if self.snapshot:
            self.snapshot.close()
            self.snapshot, self.structures = None, {}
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
            transaction = self.snapshot.evidence.transaction if self.snapshot else None
            self.journal.claimed(epoch, transaction, **self.job.described())
        self.log(Level.DEBUG, f"epoch {epoch}, with {self.options.workers} workers")

    def still_holds(self, state: LedgerState) -> None:
        if state.runner_id != self.runner_id:
            raise already_running("a later attempt has taken over the target's ledger")

    def show(self, state: LedgerState) -> None:
        self.state = state
        self.control.numbered = {
            a.plan.number: TableProgress(
                a.plan.name, a.totals.rows, a.plan.size.rows, len(a.pending)
            )
            for a in state.tables
        }

    def mirror(self, state: LedgerState) -> None:
        """Bring the tracking database and the display into line with the ledger."""
        self.show(state)
        tables = [
            {
                "number": table.plan.number,
                "name": table.plan.name,
                "chunks": table.plan.split.chunks,
                "estimated_rows": table.plan.size.rows,
                "repaired_rows": table.repaired.rows,
                "rejected": table.bad_values.rejected,
                "replaced": table.bad_values.replaced,
                "notes": skip_notes(table.plan)
                + remarks.notes(table.plan, self.job.settings.names_asked_for),
                "types": remarks.retyped(table.plan),
                "left_behind": table.plan.target.structure.left_behind,
            }
            for table in state.tables
        ]
        chunks = [chunk_row(a.plan, entry, 0) for a in state.tables for entry in a.chunks]
        if self.journal:
            left_behind = [*self.newcomers.left_behind, *state.evidence.left_behind]
            self.journal.follow_ledger(tables, chunks, left_behind)


def staging_of(run: str) -> Staging:
    return Staging(home() / "staging" / run)


def chunk_row(plan: TablePlan, entry: ChunkRecord, seconds: float) -> dict[str, Any]:
    span = plan.split.span(entry.chunk)
    return {
        "table_number": entry.table,
        "number": entry.chunk,
        "epoch": entry.epoch,
        "low": span.low,
        "high": span.high,
        "rows": entry.written.totals.rows,
        "bytes": entry.written.bytes,
        "seconds": seconds,
        "target_transaction": entry.written.transaction,
    }
