"""The commands. Each imports what it needs, so that --help and `status` load no engine."""

import gc
import io
import sys
from typing import Annotated

import typer

from transfer.cli import options as o
from transfer.errors import BadUsage, Exit

app = typer.Typer(
    help="Copy tables between databases. Stop or kill the copy at any instant; it resumes with no"
    " row repeated or lost, or refuses and says why.",
    epilog="Exit codes: 0 done, 1 failed, 2 bad usage, 3 refused, 4 stopped, 5 differences found.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(f"transfer {metadata.version('bulk-transfer')}")
        raise typer.Exit
    if not context.invoked_subcommand:
        print(context.get_help(), end="")


@app.command()
def demo(as_json: o.Json = False) -> None:
    """See a copy killed, resumed, refused and repaired. Needs no server."""
    from transfer.cli.demo import show_demo

    raise typer.Exit(show_demo(as_json))


@app.command()
def init(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Writes NAME.toml.")] = "job",
    source: o.Source = None,
    target: o.Target = None,
    as_json: o.Json = False,
) -> None:
    """Write a commented job file to start from."""
    from transfer.cli.invocation import invoked
    from transfer.cli.terminal import say
    from transfer.job.template import write_template

    with invoked("write", "", as_json) as call:
        path = write_template(name, source, target)
        call.show({"file": str(path)}, lambda _: say(f"Wrote {path}. Next:  transfer plan {path}"))


@app.command()
def schema(as_json: o.Json = True) -> None:
    """Print the JSON Schema of job files, for an editor to check them by."""
    from transfer.cli.terminal import print_json
    from transfer.job.settings import json_schema

    print_json(json_schema())


@app.command()
def plan(
    name: o.Name,
    source: o.Source = None,
    target: o.Target = None,
    table: o.Tables = None,
    exclude: o.Excludes = None,
    locking: o.Locking = None,
    staged: o.Staged = None,
    snake_case: o.SnakeCase = None,
    capture: o.Capture = None,
    watermark: o.Watermark = None,
    on_bad_value: o.OnBadValue = None,
    max_rejects: o.MaxRejects = None,
    clear_target: o.Clear = False,
    workers: o.Workers = None,
    chunk_rows: o.ChunkRows = None,
    max_rows_per_second: o.MaxRate = None,
    lock_timeout: o.LockTimeout = None,
    retry_seconds: o.RetrySeconds = None,
    ddl: Annotated[bool, typer.Option("--ddl", help="Show the statements too.")] = False,
    as_json: o.Json = False,
) -> None:
    """Show what start would do, and all that would stop it. Writes nothing."""
    flags = _settings(locals())
    from transfer.cli import render
    from transfer.cli.invocation import invoked
    from transfer.run.preview import preview

    with invoked("plan", name, as_json) as call:
        job = call.job(flags, new=True)
        report, found = call.watch(
            job, lambda job, c: preview(call.store, job, c, clear_target, ddl)
        )
        failures = render.failures(found.reasons, found.problems, {**call.words, "job": call.name})
        call.show({**report, "failures": failures}, render.plan)
        raise typer.Exit(
            max([Exit.REFUSED * bool(found.reasons), *(p.exit_code for p in found.problems)])
        )


@app.command()
def start(
    name: o.Name,
    source: o.Source = None,
    target: o.Target = None,
    table: o.Tables = None,
    exclude: o.Excludes = None,
    locking: o.Locking = None,
    staged: o.Staged = None,
    snake_case: o.SnakeCase = None,
    capture: o.Capture = None,
    watermark: o.Watermark = None,
    on_bad_value: o.OnBadValue = None,
    max_rejects: o.MaxRejects = None,
    clear_target: o.Clear = False,
    workers: o.Workers = None,
    chunk_rows: o.ChunkRows = None,
    max_rows_per_second: o.MaxRate = None,
    lock_timeout: o.LockTimeout = None,
    retry_seconds: o.RetrySeconds = None,
    follow: o.Follow = False,
    round_seconds: o.RoundSeconds = None,
    compare_seconds: o.CompareSeconds = None,
    keep_rounds: o.KeepRounds = None,
    as_json: o.Json = False,
) -> None:
    """Begin a copy."""
    flags = _settings(locals())
    from transfer.cli.invocation import invoked

    with invoked("start", name, as_json) as call:
        job = call.job(flags, new=True)
        from transfer.run import operations

        call.watch(
            job,
            lambda job, control: operations.start(call.store, job, control, clear_target, follow),
        )
        call.summarise()


@app.command()
def resume(
    name: o.Name,
    check: Annotated[
        bool, typer.Option("--check", help="Only say whether it is safe; change nothing.")
    ] = False,
    repair: Annotated[
        bool, typer.Option("--repair", help="Copy again the rows that have changed, then go on.")
    ] = False,
    source: o.Source = None,
    target: o.Target = None,
    on_bad_value: o.OnBadValue = None,
    max_rejects: o.MaxRejects = None,
    workers: o.Workers = None,
    chunk_rows: o.ChunkRows = None,
    max_rows_per_second: o.MaxRate = None,
    lock_timeout: o.LockTimeout = None,
    retry_seconds: o.RetrySeconds = None,
    as_json: o.Json = False,
) -> None:
    """Go on with a copy that stopped, failed or crashed, if that is provably safe."""
    flags = _settings(locals())
    from transfer.cli import render
    from transfer.cli.invocation import invoked
    from transfer.cli.terminal import say

    with invoked("resume", name, as_json) as call:
        if check and repair:
            raise BadUsage("Give --check or --repair, not both.")
        job = call.job(flags)
        from transfer.run import operations

        if check:
            seconds = call.watch(job, lambda job, c: operations.check_resume(call.store, job, c))
            verdict = {"safe": True, "reasons": [], "seconds": round(seconds, 3)}
            call.show(verdict, lambda _: say(f'"{call.name}" is safe to resume.', "green"))
            return
        repaired = call.watch(job, lambda job, c: operations.resume(call.store, job, c, repair))
        if repaired and any(repaired) and not as_json:
            render.repaired(repaired)
        call.summarise(repaired=render.differences_json(repaired))


@app.command()
def stop(name: o.Name, as_json: o.Json = False) -> None:
    """Let the chunks in flight commit, then end the runner. Waits until it has."""
    from transfer.cli.invocation import invoked
    from transfer.cli.terminal import warn
    from transfer.reports.status import find_run
    from transfer.run import stop as stopping

    with invoked("stop", name, as_json) as call:
        find_run(call.store, call.name)
        if not stopping.stop(call.store, call.name):
            warn(f'"{call.name}" was not running.')
        call.summarise()


@app.command()
def verify(
    name: o.Name,
    repair: Annotated[bool, typer.Option("--repair", help="Write the differences.")] = False,
    workers: o.Workers = None,
    as_json: o.Json = False,
) -> None:
    """Compare every row of the target with the source as it is now."""
    from transfer.cli import render
    from transfer.cli.invocation import invoked
    from transfer.reports.status import find_run, has_loaded

    with invoked("verify", name, as_json) as call:
        job = call.job({"workers": workers})
        from transfer.run import operations

        if repair:
            found = call.watch(job, lambda job, c: operations.repair_all(call.store, job, c))
        else:
            found = call.watch(job, lambda job, c: operations.verify(call.store, job, c))
        finished = has_loaded(call.store, find_run(call.store, call.name))
        equal = repair or not any(found)
        report = {"equal": equal, "repaired": repair and any(found)}
        report_json = {**report, "tables": render.differences_json(found)}
        call.show(report_json, lambda _: render.verified(call.name, found, repair, finished))
        raise typer.Exit(Exit.DONE if equal else Exit.DIFFERENT)


@app.command()
def sync(
    name: o.Name,
    repair: o.Bridge = False,
    reload: Annotated[
        list[str] | None,
        typer.Option(metavar="TABLE", help="Empty this table and load it again. Repeatable."),
    ] = None,
    workers: o.Workers = None,
    as_json: o.Json = False,
) -> None:
    """Bring a completed job's target up to date, once."""
    from transfer.cli import render
    from transfer.cli.invocation import invoked

    with invoked("sync", name, as_json) as call:
        job = call.job({"workers": workers})
        from transfer.run import operations

        repaired = call.watch(
            job,
            lambda job, control: operations.sync(call.store, job, control, repair, reload or ()),
        )
        if not as_json and (any(repaired) or not (job.settings.capture or reload)):
            render.repaired(repaired)
        call.summarise(repaired=render.differences_json(repaired))


@app.command()
def follow(
    name: o.Name,
    repair: o.Bridge = False,
    source: o.Source = None,
    target: o.Target = None,
    on_bad_value: o.OnBadValue = None,
    max_rejects: o.MaxRejects = None,
    workers: o.Workers = None,
    max_rows_per_second: o.MaxRate = None,
    lock_timeout: o.LockTimeout = None,
    round_seconds: o.RoundSeconds = None,
    compare_seconds: o.CompareSeconds = None,
    keep_rounds: o.KeepRounds = None,
    as_json: o.Json = False,
) -> None:
    """Finish the load if need be, then keep the target up to date until stopped."""
    flags = _settings(locals())
    from transfer.cli.invocation import invoked

    with invoked("follow", name, as_json) as call:
        job = call.job(flags)
        from transfer.run import operations

        call.watch(job, lambda job, c: operations.resume(call.store, job, c, repair, follow=True))
        call.summarise()


@app.command()
def cutover(
    name: o.Name,
    quiet_seconds: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long the source must go unwritten.")
    ] = 3,
    workers: o.Workers = None,
    as_json: o.Json = False,
) -> None:
    """End a migration: the last round, foreign keys, sequences, every row verified, the feed released."""
    from transfer.cli.invocation import invoked

    with invoked("cut over", name, as_json) as call:
        job = call.job({"workers": workers})
        from transfer.run import operations

        call.watch(job, lambda job, c: operations.cutover(call.store, job, c, quiet_seconds))
        call.summarise()


@app.command()
def status(name: o.Name, as_json: o.Json = False) -> None:
    """Show a job's state and the rows of its whole run."""
    from transfer.cli import render
    from transfer.cli.invocation import invoked

    with invoked("show", name, as_json) as call:
        call.show(call.live_status(), render.status)


@app.command("list")
def list_jobs(as_json: o.Json = False) -> None:
    """Show every job."""
    from transfer.cli import render
    from transfer.cli.invocation import invoked
    from transfer.reports import status as reports

    with invoked("list", "", as_json) as call:
        call.show([reports.status(call.store, job) for job in call.store.job_names()], render.jobs)


@app.command()
def stats(name: o.Name, as_json: o.Json = False) -> None:
    """Show what the latest attempt wrote, and the attempts before it."""
    from transfer.cli import render
    from transfer.cli.invocation import invoked
    from transfer.reports import stats as reports

    with invoked("show", name, as_json) as call:
        call.show(reports.stats(call.store, call.name), render.stats)


@app.command()
def remove(
    name: o.Name,
    force: Annotated[
        bool, typer.Option("--force", help="Forget it even if the target cannot be reached.")
    ] = False,
    target: Annotated[
        str | None,
        typer.Option("--to", metavar="URL", help="Release the tables that this name holds there."),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Forget a job and release its tables. The copied rows stay."""
    from transfer.cli.invocation import invoked
    from transfer.cli.terminal import say, warn

    with invoked("remove", name, as_json) as call:
        from transfer.run import removal

        for note in removal.remove(call.store, call.name, target, force):
            warn(note, "yellow")
        done = f'Removed "{call.name}". The rows that it copied stay in the target.'
        call.show({"name": call.name, "removed": True}, lambda _: say(done))


def _settings(arguments: dict[str, object]) -> dict[str, object]:
    """A command's arguments that are job settings, under the job file's keys."""
    keys, others = (
        {"source": "from", "target": "to"},
        ("name", "as_json", "clear_target", "check", "repair", "ddl", "follow"),
    )
    return {keys.get(key, key): value for key, value in arguments.items() if key not in others}


def main() -> None:
    # Imports make many objects and no garbage; collecting during them adds a tenth to start-up.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = app(prog_name="transfer", standalone_mode=False)
    except typer.TyperException as error:
        from transfer.cli import render

        problem = BadUsage(error.format_message(), "For the commands and options:  transfer --help")
        render.error(problem, "", "", {}, "--json" in sys.argv)
        code = problem.exit_code
    except typer.Abort:
        code = Exit.STOPPED
    # Nor need the interpreter go through them all on its way out.
    gc.freeze()
    # Typer turns a Ctrl-C that comes before or after the runner's own handler into 130.
    sys.exit(int(Exit.STOPPED if code == 130 else code or Exit.DONE))
