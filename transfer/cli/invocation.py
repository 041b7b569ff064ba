"""What every command does first and last: find its job, and turn an error into words."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from trackingdb.database import TrackingError
from trackingdb.states import State
from trackingdb.store import Store
from transfer.cli import render
from transfer.cli.terminal import one_array, print_json, say, warn
from transfer.errors import BadUsage, Exit, Failed, Stopped, TransferError
from transfer.job.file import is_job_file, job_name
from transfer.job.home import open_store
from transfer.job.urls import without_password
from transfer.reports.common import Report
from transfer.reports.feed import with_held
from transfer.reports.status import find_run, look_up, status

if TYPE_CHECKING:
    from transfer.job.definition import Job
    from transfer.runtime.control import Control

Result = TypeVar("Result")
_PATIENCE_SECONDS = 5


@dataclass
class Invocation:
    store: Store
    argument: str
    name: str
    as_json: bool
    words: dict[str, str]
    """For the remedies of refusals."""

    def job(self, flags: Mapping[str, Any], new: bool = False) -> "Job":
        """With `new`, a file or two URLs define the job afresh. Otherwise it is the one remembered."""
        # Imported here so that `status` and `stop` do not wait for pydantic.
        from transfer.job.definition import define, recall

        file = Path(self.argument) if is_job_file(self.argument) else None
        if new:
            self.words["start"] = shlex.join(["transfer", "start", self.argument, *_words(flags)])
        if new and file:
            return define(flags, file)
        if new and {"from", "to"} <= flags.keys():
            return define({"name": self.name, **flags})
        if new and not self.store.latest_run(self.name):
            raise BadUsage(
                f'There is no job named "{self.name}", and a new one needs both --from and --to.',
                "For example:  transfer start shop --from shop.sqlite --to shop.duckdb",
            )
        return recall(look_up(self.store, self.name)[0].definition, flags, file)

    def names(self, arguments: Sequence[str]) -> list[str]:
        """All are looked up first, so that a slip in one changes none."""
        return [find_run(self.store, job_name(argument)).job for argument in arguments]

    def submit(self, job: "Job", action: str, **options: object) -> None:
        from transfer.service.submit import submit

        submit(self.store, job, action, **options)
        self.warn_of_passwords(job)
        self.summarise()

    def warn_of_passwords(self, job: "Job") -> None:
        for role, key in (("source", "from"), ("target", "to")):
            if key in job.flags and without_password(job.flags[key]) != job.flags[key].rstrip("?&"):
                variable = f"TRANSFER_{role.upper()}_PASSWORD"
                warn(
                    f"The {role}'s password is not stored. Whatever runs the job needs {variable}.",
                    "yellow",
                )

    def watch(self, job: "Job", operation: "Callable[[Job, Control], Result]") -> Result:
        from transfer.cli.foreground import in_foreground

        self.words["to"] = shlex.quote(str(job.target))
        return in_foreground(job, self.as_json, operation)

    def show(self, report: Any, in_words: Callable[[Any], None]) -> None:
        (print_json if self.as_json else in_words)(report)

    def live_status(self) -> Report:
        """With the log that the source holds now, unless a runner has just recorded that."""
        report = status(self.store, self.name)
        feed = report["feed"]
        if feed and feed["held_bytes"] is not None and report["state"] != State.FOLLOWING:
            from transfer.capture.feed import held_bytes

            record, found = look_up(self.store, self.name)[0], list[int | None]()

            def ask() -> None:
                with suppress(TransferError):
                    found.append(held_bytes(self.store, record))

            # A source that is down must not keep the rest of the report waiting.
            asking = Thread(target=ask, daemon=True)
            asking.start()
            asking.join(_PATIENCE_SECONDS)
            report["feed"] = (
                with_held(self.name, feed, *found) if found else feed | {"held_is_old": True}
            )
        return report

    def summarise(self, **more: Any) -> None:
        report: Report = status(self.store, self.name) | more
        self.show(report, render.status)


def _words(flags: Mapping[str, Any]) -> Iterator[str]:
    for key, value in flags.items():
        for each in value if isinstance(value, list) else [value]:
            yield "--" + key.replace("_", "-")
            if each is not True:
                yield without_password(each) if key in ("from", "to") else str(each)


@contextmanager
def invoked(verb: str, argument: str, as_json: bool) -> Iterator[Invocation]:
    call = None
    try:
        with _expected():
            name = job_name(argument)
            with closing(open_store()) as store:
                call = Invocation(
                    store, argument, name, as_json, {"start": f"transfer start {name}"}
                )
                try:
                    yield call
                except Stopped as stopped:
                    if verb in ("start", "resume", "sync", "follow") and store.latest_run(name):
                        call.summarise()
                        raise typer.Exit(stopped.exit_code) from None
                    raise
    except TransferError as error:
        name, words = (call.name, call.words) if call else (argument, {})
        render.error(error, verb, name, words, as_json)
        raise typer.Exit(error.exit_code) from None


def each(
    verb: str, arguments: Sequence[str], as_json: bool, act: Callable[[Invocation], None]
) -> None:
    """A stop ends it, but no other trouble does. The first job's trouble sets the exit code."""
    codes = []
    with one_array() if as_json and len(arguments) > 1 else nullcontext():
        for number, argument in enumerate(arguments):
            if number and not as_json:
                say()
            try:
                with invoked(verb, argument, as_json) as call:
                    act(call)
            except typer.Exit as ended:
                codes.append(ended.exit_code)
                if ended.exit_code == Exit.STOPPED:
                    break
    raise typer.Exit(next(filter(None, codes), Exit.DONE))


@contextmanager
def _expected() -> Iterator[None]:
    try:
        yield
    except (TransferError, typer.Exit, BrokenPipeError):
        raise
    except TrackingError as error:
        raise Failed(str(error)) from None
    except OSError as error:
        raise Failed(
            f"{error.strerror or error}{f': {error.filename}' * bool(error.filename)}."
        ) from None
    except Exception as error:
        if os.environ.get("TRANSFER_DEBUG"):
            raise
        remedy = "What was committed is kept. This is a bug; TRANSFER_DEBUG=1 shows where it is."
        raise Failed(f"Unexpected {type(error).__name__}: {error}", remedy) from None
