"""The commands that touch a source or a target."""

from typing import Annotated

import typer

from transfer.cli import options as o
from transfer.errors import BadUsage, Exit

_SYNCING = ("workers", "memory_limit", "lock_timeout", "log_level")


@o.taking(o.ALL)
def plan(
    name: o.Name,
    flags: o.Flags,
    clear_target: o.Clear = False,
    ddl: Annotated[bool, typer.Option("--ddl", help="Show the statements too.")] = False,
    as_json: o.Json = False,
) -> None:
    """Show what start would do, and all that would stop it. Writes nothing."""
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


@o.taking(o.ALL)
def start(
    name: o.Name,
    flags: o.Flags,
    clear_target: o.Clear = False,
    queue: o.Queued = False,
    script: o.Script = None,
    as_json: o.Json = False,
) -> None:
    """Begin a copy."""
    from transfer.cli.invocation import invoked

    with invoked("start", name, as_json) as call:
        job = call.job(flags, new=True)
        if queue:
            call.submit(job, "start", clear=clear_target, scripts=script)
            return
        from transfer.run import operations

        call.watch(job, lambda job, c: operations.start(call.store, job, c, clear_target, script))
        call.summarise()


@o.taking(o.CHANGEABLE)
def resume(
    names: o.Names,
    flags: o.Flags,
    check: Annotated[
        bool, typer.Option("--check", help="Only say whether it is safe; change nothing.")
    ] = False,
    repair: Annotated[
        bool, typer.Option("--repair", help="Copy again the rows that have changed, then go on.")
    ] = False,
    queue: o.Queued = False,
    script: o.Script = None,
    as_json: o.Json = False,
) -> None:
    """Wake a paused job, or go on with one that stopped, failed or crashed if that is provably safe."""
    from transfer.cli import render
    from transfer.cli.invocation import Invocation, each, invoked
    from transfer.cli.terminal import say, warn
    from transfer.run.remote_control import wake

    with invoked("resume", "", as_json) as call:
        if check and (repair or queue):
            raise BadUsage(f"Give --check or --{'repair' if repair else 'queue'}, not both.")
        # First, since the others hold this command for as long as they run.
        woken = [job for job in call.names(names) if not check and wake(call.store, job)]

    def one(call: Invocation) -> None:
        if call.name in woken:
            if flags or repair:
                warn(
                    "A paused job goes on as it was. To give it other options, stop it first.",
                    "yellow",
                )
            return call.summarise()
        job = call.job(flags)
        if queue:
            return call.submit(job, "resume", repair=repair, scripts=script)
        from transfer.run import operations

        if check:
            seconds = call.watch(job, lambda job, c: operations.check_resume(call.store, job, c))
            verdict = {"safe": True, "reasons": [], "seconds": round(seconds, 3)}
            return call.show(verdict, lambda _: say(f'"{call.name}" is safe to resume.', "green"))
        repaired = call.watch(
            job, lambda job, c: operations.resume(call.store, job, c, repair, scripts=script)
        )
        if any(repaired) and not as_json:
            render.repaired(repaired)
        return call.summarise(repaired=render.differences_json(repaired))

    each("resume", names, as_json, one)


@o.taking(["workers", "memory_limit"])
def verify(
    name: o.Name,
    flags: o.Flags,
    repair: Annotated[bool, typer.Option("--repair", help="Write the differences.")] = False,
    as_json: o.Json = False,
) -> None:
    """Compare every row of the target with the source as it is now."""
    from transfer.cli import render
    from transfer.cli.invocation import invoked
    from transfer.reports.status import find_run, has_loaded

    with invoked("verify", name, as_json) as call:
        job = call.job(flags)
        from transfer.run import operations

        operation = operations.repair_all if repair else operations.verify
        found = call.watch(job, lambda job, control: operation(call.store, job, control))
        finished = has_loaded(call.store, find_run(call.store, call.name))
        equal = repair or not any(found)
        report = {"equal": equal, "repaired": repair and any(found)}
        report_json = {**report, "tables": render.differences_json(found)}
        call.show(report_json, lambda _: render.verified(call.name, found, repair, finished))
        raise typer.Exit(Exit.DONE if equal else Exit.DIFFERENT)


@o.taking(_SYNCING)
def sync(
    name: o.Name,
    flags: o.Flags,
    repair: o.Bridge = False,
    reload: Annotated[
        list[str] | None,
        typer.Option(metavar="TABLE", help="Empty this table and load it again. Repeatable."),
    ] = None,
    queue: o.Queued = False,
    as_json: o.Json = False,
) -> None:
    """Bring a completed job's target up to date, once."""
    from transfer.cli import render
    from transfer.cli.invocation import invoked

    with invoked("sync", name, as_json) as call:
        job, again = call.job(flags), reload or []
        if queue:
            call.submit(job, "sync", repair=repair, reload=again)
            return
        from transfer.run import operations

        repaired = call.watch(
            job, lambda job, c: operations.sync(call.store, job, c, repair, again)
        )
        if not as_json and (any(repaired) or not (job.settings.capture or again)):
            render.repaired(repaired)
        call.summarise(repaired=render.differences_json(repaired))


@o.taking([*o.CHANGEABLE, *o.ROUNDS])
def follow(
    name: o.Name,
    flags: o.Flags,
    repair: o.Bridge = False,
    queue: o.Queued = False,
    as_json: o.Json = False,
) -> None:
    """Finish the load if need be, then keep the target up to date until stopped."""
    from transfer.cli.invocation import invoked

    with invoked("follow", name, as_json) as call:
        job = call.job(flags)
        if queue:
            call.submit(job, "resume", repair=repair, follow=True)
            return
        from transfer.run import operations

        call.watch(job, lambda job, c: operations.resume(call.store, job, c, repair, follow=True))
        call.summarise()


@o.taking(_SYNCING)
def cutover(
    name: o.Name,
    flags: o.Flags,
    quiet_seconds: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long the source must go unwritten.")
    ] = 3,
    as_json: o.Json = False,
) -> None:
    """End a migration: last round, foreign keys, sequences, every row verified, feed released."""
    from transfer.cli.invocation import invoked

    with invoked("cut over", name, as_json) as call:
        job = call.job(flags)
        from transfer.run import operations

        call.watch(job, lambda job, c: operations.cutover(call.store, job, c, quiet_seconds))
        call.summarise()
