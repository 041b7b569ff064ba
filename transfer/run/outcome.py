"""All that is written down, and all who are told, when an attempt or a runner ends."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trackingdb.database import TrackingError
from trackingdb.logs import Level
from trackingdb.queue import Queue
from trackingdb.states import State
from trackingdb.store import Store
from transfer.errors import Parked, Stopped, TransferError
from transfer.job.definition import Job
from transfer.reports.common import ATTEMPT_FAILED
from transfer.reports.results import folder_of, write_refusal, write_results
from transfer.reports.status import status
from transfer.runtime.control import Control
from transfer.runtime.recorder import Context
from transfer.safety.reasons import Refused


def message(error: BaseException) -> str:
    return error.message if isinstance(error, TransferError) else str(error) or repr(error)


def _public(error: BaseException) -> str:
    if isinstance(error, TransferError):
        return error.public
    return str(error) if isinstance(error, TrackingError | OSError) else type(error).__name__


def stored(context: Context, error: BaseException) -> str:
    """As it may be written down. An error can quote a value that the job masks or drops."""
    return _public(error) if context.job.settings.hides else message(error)


def finish(
    context: Context, state: State, why: str, error: str | None = None, goes_on: bool = False
) -> None:
    """With `goes_on` only the attempt ends so, and the job's state stays."""
    if not (journal := context.journal):
        return
    sure = state is State.COMPLETED or not context.state or (not goes_on and _read_again(context))
    journal.end(state, why, error, goes_on)
    if not (goes_on and not context.holding):
        with _results(context):
            root = context.job.results
            # A runner that was killed could not write its own.
            numbers = [
                number
                for number in journal.crashed_before
                if context.state and not folder_of(root, journal.record, number).exists()
            ]
            write_results(context.store, journal.record, root, [*numbers, journal.number], sure)


def _read_again(context: Context) -> bool:
    """A chunk may have committed although the reply was lost."""
    with suppress(TransferError), context.session(write=False) as (_, ledger):
        if (state := ledger.state()) and state.runner_id == context.runner_id:
            context.mirror(state)
            return True
    return False


@contextmanager
def _results(context: Context) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        context.control.notes.append(f"The result files could not be written: {error}")


def fail(context: Context, error: Exception, goes_on: bool = False) -> None:
    _log(context, error)
    finish(context, State.FAILED, ATTEMPT_FAILED, stored(context, error), goes_on)


def withdraw(context: Context, error: TransferError, state: State) -> None:
    """For an attempt that was turned down before it had done anything."""
    assert context.journal
    _log(context, error)
    reasons = error.reasons if isinstance(error, Refused) else ()
    lines = [line for r in reasons for line in (f"{r.summary} [{r.code}]", *r.evidence)]
    with _results(context):
        journal = context.journal
        write_refusal(
            journal.record, context.job.results, journal.number, lines or [stored(context, error)]
        )
    # Unattended, a bad setting would otherwise look like nothing at all.
    failed = context.control.ticket and not reasons
    why = f"its latest command was refused: {_public(error)}" if reasons else _public(error)
    context.journal.withdraw(State.FAILED if failed else state, why)


def _log(context: Context, error: Exception) -> None:
    context.log(Level.ERROR, _public(error))
    if stored(context, error) != _public(error):
        context.log(Level.ROW, message(error))


def end_entry(store: Store, job: str, control: Control, error: BaseException | None) -> None:
    """Under the job's lock, since whoever finds an entry with no runner takes it for a crash."""
    queue = Queue(store)
    if isinstance(error, Parked):
        queue.put_back(job, control.ticket, not_before=error.until, crashes=0)
    elif control.deferred and (isinstance(error, Stopped) or store.state(job) == State.STOPPED):
        queue.put_back(job, control.ticket, crashes=0)
    elif isinstance(error, Refused):
        if not error.contended:
            store.hold_for_a_person(job, error.public)
            queue.leave(job, "refused")
    elif error is None or isinstance(error, Stopped):
        queue.leave(job, "there was nothing to do")
    else:
        queue.leave(job, _public(error), State.FAILED)


def announce(store: Store, job: Job, control: Control, error: BaseException | None) -> None:
    settings = job.settings
    hooked = settings.on_complete or settings.on_failure or settings.on_refusal
    if not hooked or isinstance(error, Stopped | Parked):
        return
    # Imported here, since most jobs have no use for an HTTP client.
    from transfer.run.hooks import tell

    facts: dict[str, object] = {"error": _public(error)} if error else {}
    facts |= (
        {"codes": sorted({r.code for r in error.reasons})} if isinstance(error, Refused) else {}
    )
    with suppress(TransferError, TrackingError):
        report = status(store, job.name)
        facts |= {key: report[key] for key in ("state", "phase", "rows", "run", "ended_at")}
    event = "refused" if isinstance(error, Refused) else "failed" if error else "completed"
    if (error or facts.get("state") == State.COMPLETED) and (problem := tell(job, event, facts)):
        control.notes.append(problem)
        if (record := store.latest_run(job.name)) and Level.ERROR.within(settings.log_level):
            store.log(record, Level.ERROR, problem)
