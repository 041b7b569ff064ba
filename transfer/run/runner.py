"""The runner: holds the job, makes attempts until one ends it, and records how each ended."""

import hashlib
import random
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from time import monotonic

from trackingdb.database import TrackingError, now
from trackingdb.queue import Queue
from trackingdb.recorder import AttemptRecorder
from trackingdb.states import State
from trackingdb.store import RunRecord, Store
from transfer.capture.follow import follow
from transfer.compare.difference import Difference
from transfer.engines.errors import ConnectionLost, TooManyConnections
from transfer.engines.links.peers import orphans
from transfer.errors import (
    BadUsage,
    Failed,
    Parked,
    SnapshotLost,
    SnapshotReleased,
    Stopped,
    TransferError,
    Transient,
)
from transfer.job.definition import Job
from transfer.job.home import home
from transfer.model.plan import Phase
from transfer.phases.tuning import with_fewer_workers
from transfer.run import outcome
from transfer.run.cutover import cut_over
from transfer.run.workflows import whole_course
from transfer.runtime.control import Control, clear_stale_files, listening
from transfer.runtime.recorder import Context
from transfer.runtime.request import Request
from transfer.safety.reasons import Refused, already_running

_LONGEST_PAUSE, _LONGEST_PAUSE_FOLLOWING = 15.0, 4.0


class NotOurs(Exception):
    """The entry that this process was started for has since been withdrawn, or given to another."""


class Runner:
    """Exists only while it holds the job's lock."""

    def __init__(self, store: Store, name: str, control: Control, dry_run: bool = False) -> None:
        """One that is only `looking` leaves no record of a refusal."""
        self.store, self._name, self._control, self._dry_run = store, name, control, dry_run
        self._lock, self._queue = ExitStack(), Queue(store)
        self._ran: Job | None = None

    def __enter__(self) -> "Runner":
        self._take_lock()
        if self._control.folder:
            clear_stale_files(self._control.folder)
        if ticket := self._control.ticket:
            entry = self._queue.entry(self._name)
            if not entry or entry.ticket != ticket:
                self._lock.close()
                raise NotOurs
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._lock:
            if isinstance(error, Refused) and not self._dry_run and self.store.job(self._name):
                reasons = [vars(reason) for reason in error.reasons]
                self.store.add_event(self._name, "refused", {"reasons": reasons})
            if self._control.ticket:
                outcome.end_entry(self.store, self._name, self._control, error)
        # With the lock free, so that a hook can itself run a command on the job.
        if self._ran:
            outcome.announce(self.store, self._ran, self._control, error)

    def _take_lock(self) -> None:
        self._lock.close()
        if not self._lock.enter_context(self.store.hold(self._name)):
            self._lock.close()
            raise already_running("it has the job's lock in the tracking database")

    @contextmanager
    def context(self, job: Job, run: str) -> Iterator[Context]:
        if job.source.is_same_file(job.target):
            raise BadUsage("The source and the target are the same database.")
        owner = f"{self.store.engine.url} {job.name}"
        scratch = home() / "scratch" / hashlib.sha256(owner.encode()).hexdigest()[:16]
        context = Context.of(job, run, self.store, scratch, self._control)
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(mode=0o700, parents=True)
        try:
            with listening(self.store, job.name, self._control):
                yield context
        finally:
            context.release_snapshot()
            context.close_feed()
            orphans.settle()
            shutil.rmtree(scratch, ignore_errors=True)

    def run(self, job: Job, record: RunRecord, order: Request) -> list[Difference]:
        self._ran = job
        if not self._control.ticket:
            self._queue.leave(self._name, "run by hand instead")
        with self.context(job, record.id) as context:
            # Nobody is there to correct a URL, and a job that has loaded rows has the right ones.
            unattended = order.follow or bool(self._control.ticket)
            context.answered = unattended and record.phase not in (Phase.PLAN, Phase.PREPARE)
            try:
                return self._retrying(context, order, State(record.settled))
            except Parked:
                raise
            except TransferError as error:
                if isinstance(error, Refused):
                    error.untouched = context.epoch is None
                if not (isinstance(error, Refused) and error.contended):
                    self._drop_idle_feed(context)
                raise

    def _retrying(self, context: Context, order: Request, state: State) -> list[Difference]:
        command, pause, give_up_at, progress = order.command, 0.0, 0.0, None
        control, patience = self._control, context.job.settings.retry_seconds
        while True:
            try:
                return self._attempt(context, order, command, state)
            except SnapshotReleased:
                command, state = "retry", State.STOPPED
            except Parked as parked:
                self._park(context, parked)
                command, state = "retry", State.FAILED
            except (Transient, TrackingError) as error:
                context.answered |= isinstance(error, ConnectionLost | TooManyConnections)
                if isinstance(error, TooManyConnections):
                    with_fewer_workers(context)
                # Every retry of a load begins with a round, which brings its end no nearer.
                rounds = control.rounds if control.following else 0
                if progress != (progress := ([t.rows for t in control.tables], rounds)):
                    pause, give_up_at = 0.25, monotonic() + patience
                pause = min(pause * 2, _LONGEST_PAUSE)
                if order.follow and not context.idle_feed:
                    pause, give_up_at = min(pause, _LONGEST_PAUSE_FOLLOWING), float("inf")
                self._pause_or_give_up(context, error, pause, give_up_at)
                command, state = "retry", State.FAILED

    def _drop_idle_feed(self, context: Context) -> None:
        """It would hold back the source's log for a run that has nothing to lose."""
        kept = any(t.rows for t in self._control.tables) and self._control.phase != Phase.EXTRACT
        if context.idle_feed and not kept:
            context.release_snapshot()
            with suppress(TransferError):
                context.close_feed()
                context.feed.release()

    def _attempt(
        self, context: Context, order: Request, command: str, state: State
    ) -> list[Difference]:
        """`state` is what the run goes back to if the attempt is refused."""
        if command == "retry":
            self._regain(context)
        record = self.store.latest_run(self._name)
        if record is None or record.id != context.run:
            raise already_running("it has removed the job or started it anew")
        epoch, context.holding, self._control.following = context.epoch, False, False
        context.journal = journal = AttemptRecorder(self.store, record, command)
        self._control.abandon = lambda: journal.end(State.STOPPED, "abandoned")
        work = cut_over if order.command == "cutover" else follow if order.follow else whole_course
        try:
            try:
                context.rest()
                repaired = work(context, order, Phase(record.phase))
            except SnapshotReleased:
                context.release_snapshot()
                context.rest()
                outcome.finish(context, State.STOPPED, "its view was let go", goes_on=True)
                raise
        except (Transient, TrackingError, Parked, SnapshotReleased):
            raise
        except Stopped:
            outcome.finish(context, State.STOPPED, "on request")
            raise
        except Exception as error:
            if isinstance(error, Refused | BadUsage) and context.epoch == epoch:
                outcome.withdraw(context, error, state)
            else:
                outcome.fail(context, error)
            raise
        outcome.finish(context, State.COMPLETED, f"by {order.command}")
        return repaired

    def _regain(self, context: Context) -> None:
        """Before a retry: a runner that has been replaced must not take the job back."""
        if self._control.lock_lost.is_set() or not self.store.is_held(self._name):
            self._take_lock()
            self._control.lock_lost.clear()
        if context.epoch is not None:
            with context.session(write=False) as (_, ledger):
                if state := ledger.state():
                    try:
                        context.still_holds(state)
                    except Refused as error:
                        with suppress(TrackingError):
                            outcome.fail(context, error)
                        raise

    def _park(self, context: Context, parked: Parked) -> None:
        """A service's runner ends, and leaves its entry. Any other waits here."""
        assert context.journal
        settings, control = context.job.settings, self._control
        context.release_snapshot()
        context.close_feed()
        if (parks := context.journal.parked(settings.park_limit)) is None:
            error = Failed(
                f'"{self._name}" has been tried again {settings.park_limit:,} times, and {parked.why}.',
                f"To wait as long again:  transfer resume {self._name}",
            )
            outcome.fail(context, error)
            raise error
        outcome.finish(context, State.PARKED, parked.why)
        if control.ticket:
            parked.until = now() + timedelta(seconds=settings.park_seconds)
            raise parked
        control.phase = "parked"
        control.notes.append(
            f"Parked: {parked.why}. Retry {parks} is in {settings.park_seconds:g} s."
        )
        try:
            control.idle(settings.park_seconds)
        except Stopped:
            context.journal.set_state(State.STOPPED, "on request")
            raise

    def _pause_or_give_up(
        self, context: Context, error: Exception, pause: float, give_up_at: float
    ) -> None:
        context.close_feed()
        if isinstance(error, SnapshotLost) or context.selection.capture:
            context.release_snapshot()
        lasting = isinstance(error, TrackingError) and not error.transient
        if lasting or not context.answered or monotonic() + pause > give_up_at:
            with suppress(TrackingError):
                outcome.fail(context, error)
            if isinstance(error, TransferError):
                raise Failed.wrapping(error) from None
            raise Failed(outcome.message(error)) from None
        with suppress(TrackingError):
            outcome.fail(context, error, goes_on=True)
        self._control.notes.append(f"{outcome.message(error)}\nTrying again in {pause:g} s.")
        if self._control.stop.wait(pause * random.uniform(0.8, 1)):
            with suppress(TrackingError):
                outcome.finish(context, State.STOPPED, "on request", outcome.stored(context, error))
            raise Stopped
