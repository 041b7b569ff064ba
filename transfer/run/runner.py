"""The runner: holds the job, makes attempts until one ends it, and records how each ended."""

import hashlib
import random
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic

from trackingdb.database import TrackingError
from trackingdb.journal import Journal
from trackingdb.schema import State
from trackingdb.store import RunRecord, Store
from transfer.compare.difference import Difference
from transfer.errors import BadUsage, Failed, Stopped, TransferError, Transient, ViewLost
from transfer.job.definition import Job
from transfer.job.home import home
from transfer.model.plan import Phase
from transfer.run.attempt import attempt
from transfer.run.context import Context
from transfer.run.control import Control, listening
from transfer.run.cutover import cut_over
from transfer.run.follow import follow
from transfer.run.order import Order
from transfer.safety.reasons import Code, Refused, already_running

_LONGEST_PAUSE, _LONGEST_PAUSE_FOLLOWING = 15.0, 4.0


class Runner:
    """Exists only while it holds the job's lock."""

    def __init__(self, store: Store, name: str, control: Control) -> None:
        self.store, self._name, self._control = store, name, control
        self._lock = ExitStack()

    def __enter__(self) -> "Runner":
        self._take_lock()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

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
            context.release_view()
            context.close_feed()
            shutil.rmtree(scratch, ignore_errors=True)

    def run(self, job: Job, record: RunRecord, order: Order) -> list[Difference]:
        with self.context(job, record.id) as context:
            # A job that has loaded rows has the right URLs.
            context.reached = order.follow and record.phase not in (Phase.PLAN, Phase.PREPARE)
            try:
                return self._retrying(context, order, record.state)
            except TransferError as error:
                if isinstance(error, Refused):
                    error.untouched = context.epoch is None
                    if Code.ALREADY_RUNNING in (reason.code for reason in error.reasons):
                        raise
                self._drop_idle_feed(context)
                raise

    def _retrying(self, context: Context, order: Order, state: str) -> list[Difference]:
        command, pause, give_up_at, progress = order.command, 0.0, 0.0, None
        control, patience = self._control, context.job.settings.retry_seconds
        while True:
            try:
                return self._attempt(context, order, command, state)
            except (Transient, TrackingError) as error:
                if progress != (progress := ([t.rows for t in control.tables], control.rounds)):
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
            context.release_view()
            with suppress(TransferError):
                context.close_feed()
                context.feed.release()

    def _attempt(
        self, context: Context, order: Order, command: str, state: str
    ) -> list[Difference]:
        """`state` is what the run goes back to if the attempt is refused."""
        if command == "retry":
            self._regain(context)
        record = self.store.latest_run(self._name)
        if record is None or record.id != context.run:
            raise already_running("it has removed the job or started it anew")
        epoch, context.holding, self._control.following = context.epoch, False, False
        context.journal = journal = Journal(self.store, context.run, command)
        self._control.abandon = lambda: journal.end(State.STOPPED)
        try:
            work = cut_over if order.command == "cutover" else follow if order.follow else attempt
            repaired = work(context, order, Phase(record.phase))
        except (Transient, TrackingError):
            raise
        except Stopped:
            journal.end(State.STOPPED)
            raise
        except Exception as error:
            if isinstance(error, Refused):
                reasons = [vars(reason) for reason in error.reasons]
                self.store.add_event(self._name, "refused", {"reasons": reasons})
            if isinstance(error, Refused | BadUsage) and context.epoch == epoch:
                journal.withdraw(state)
            else:
                journal.end(State.FAILED, _message(error))
            raise
        journal.end(State.COMPLETED)
        return repaired

    def _regain(self, context: Context) -> None:
        """Before a retry: a runner that has been replaced must not take the job back."""
        if self._control.lock_lost.is_set() or not self.store.is_held(self._name):
            self._take_lock()
            self._control.lock_lost.clear()
        if context.epoch is not None:
            with context.session(write=False) as (_, ledger):
                if books := ledger.books():
                    try:
                        context.still_holds(books)
                    except Refused as error:
                        self._end(context, State.FAILED, error)
                        raise

    def _pause_or_give_up(
        self, context: Context, error: Exception, pause: float, give_up_at: float
    ) -> None:
        context.close_feed()
        if isinstance(error, ViewLost) or context.selection.capture:
            context.release_view()
        lasting = isinstance(error, TrackingError) and not error.transient
        if lasting or not context.reached or monotonic() + pause > give_up_at:
            self._end(context, State.FAILED, error)
            raise Failed(_message(error), getattr(error, "remedy", None)) from None
        with suppress(TrackingError):
            if context.journal:
                context.journal.retry(_message(error))
        self._control.notes.append(f"{_message(error)}\nTrying again in {pause:g} s.")
        if self._control.stop.wait(pause * random.uniform(0.8, 1)):
            self._end(context, State.STOPPED, error)
            raise Stopped

    def _end(self, context: Context, state: State, error: Exception) -> None:
        with suppress(TrackingError):
            if context.journal:
                context.journal.end(state, _message(error))


def _message(error: Exception) -> str:
    return error.message if isinstance(error, TransferError) else str(error) or repr(error)
