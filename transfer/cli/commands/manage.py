"""The commands that create, control and remove jobs."""

import signal
from pathlib import Path
from threading import Event
from typing import Annotated

import typer

from transfer.cli import options as o
from transfer.cli.terminal import log_line, say, warn


@o.with_settings(["from", "to"])
def init(
    flags: o.Flags,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Write NAME.toml.")] = "job",
    as_json: o.Json = False,
) -> None:
    """Write a commented job file to start from."""
    from transfer.cli.invocation import invoked
    from transfer.job.template import write_template

    with invoked("init", "", as_json) as call:
        path = write_template(name, flags.get("from"), flags.get("to"))
        call.show({"file": str(path)}, lambda _: say(f"Wrote {path}. Next:  transfer plan {path}"))


@o.with_settings(o.ALL)
def create(name: o.Name, flags: o.Flags, as_json: o.Json = False) -> None:
    """Register a job without running it."""
    from transfer.cli.invocation import invoked
    from transfer.service import submit

    with invoked("create", name, as_json) as call:
        job = call.job(flags, new=True)
        submit.create(call.store, job)
        call.warn_of_passwords(job)
        call.summarise()


def stop(
    names: o.Names,
    finish_tables: Annotated[
        bool, typer.Option("--finish-tables", help="First finish the tables that have begun.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Stop a job once its current chunks have committed, and wait for that."""
    from transfer.cli.invocation import Invocation, for_each_job, invoked
    from transfer.run import remote_control

    with invoked("stop", "", as_json) as call:
        for job in remote_control.stop(call.store, call.names(names), finish_tables):
            warn(f'"{job}" was not running.')
    for_each_job("stop", names, as_json, Invocation.summarise)


def pause(names: o.Names, as_json: o.Json = False) -> None:
    """Pause a job between chunks, and wait for that. The job keeps its snapshot."""
    from transfer.cli.invocation import Invocation, for_each_job, invoked
    from transfer.cli.pausing import PauseNotice
    from transfer.run import remote_control

    with invoked("pause", "", as_json) as call:
        remote_control.pause(call.store, call.names(names), PauseNotice(call.store).show)
    for_each_job("pause", names, as_json, Invocation.summarise)


def remove(
    name: o.Name,
    force: Annotated[
        bool, typer.Option("--force", help="Remove the job even if a database is unreachable.")
    ] = False,
    target: Annotated[
        str | None,
        typer.Option("--to", metavar="URL", help="Release the job's tables in this target."),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Remove a job, and release its tables and its change feed. The copied rows stay."""
    from transfer.cli.invocation import invoked

    with invoked("remove", name, as_json) as call:
        from transfer.run import removal

        for note in removal.remove(call.store, call.name, target, force):
            warn(note, "yellow")
        done = f'Removed "{call.name}". The rows that it copied stay in the target.'
        call.show({"name": call.name, "removed": True}, lambda _: say(done))


def serve(
    max_jobs: Annotated[int, typer.Option(min=1, metavar="N", help="Run N jobs at once.")] = 2,
    metrics: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics (host 127.0.0.1)."),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Run queued and scheduled jobs, each in its own process, until stopped."""
    from transfer.cli.invocation import invoked
    from transfer.service.service import Service

    stopping = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    with invoked("serve", "", as_json) as call:
        if metrics:
            from transfer.service.metrics import expose

            host, port = expose(call.store, metrics).server_address[:2]
            log_line(f"Metrics are at http://{host!s}:{port}/metrics")
        Service(call.store, max_jobs, Path.cwd(), log_line).serve(stopping)
        call.show({"state": "stopped"}, lambda _: log_line("The service has stopped."))
