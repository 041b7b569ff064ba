"""The commands that only read the tracking database."""

from typing import Annotated

import typer

from transfer.cli import options as o
from transfer.errors import BadUsage

_POLL_SECONDS = 0.3


def status(name: o.Name, as_json: o.Json = False) -> None:
    """Show a job's state and the rows of its whole run."""
    from transfer.cli import render
    from transfer.cli.invocation import invoked

    with invoked("show", name, as_json) as call:
        call.show(call.live_status(), render.status)


def list_jobs(as_json: o.Json = False) -> None:
    """Show every job."""
    from transfer.cli import render
    from transfer.cli.invocation import invoked
    from transfer.reports.status import all_jobs

    with invoked("list", "", as_json) as call:
        call.show(all_jobs(call.store), render.jobs)


def stats(name: o.Name, as_json: o.Json = False) -> None:
    """Show what the latest attempt wrote, and the attempts before it."""
    from transfer.cli import render
    from transfer.cli.invocation import invoked
    from transfer.reports import stats as reports

    with invoked("show", name, as_json) as call:
        call.show(reports.stats(call.store, call.name), render.stats)


def logs(
    name: o.Name,
    level: Annotated[
        str, typer.Option(metavar="LEVEL", help="Leave out what is finer than this.")
    ] = "row",
    tail: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the last N lines.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Show new lines as they come.")] = False,
    json_lines: Annotated[
        bool, typer.Option("--json-lines", help="One JSON object a line.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Show a job's journal."""
    import json
    from contextlib import suppress
    from time import sleep

    from trackingdb.logs import Level, read_lines
    from transfer.cli.invocation import invoked
    from transfer.cli.terminal import print_json, say
    from transfer.reports.status import current_run
    from transfer.reports.words import log_line

    with invoked("show", name, as_json) as call, suppress(KeyboardInterrupt):
        if level.lower() not in list(Level):
            raise BadUsage(f"--level must be one of {', '.join(Level)}.")
        if as_json and (follow or json_lines):
            raise BadUsage("--json prints one document. For lines as they come, use --json-lines.")
        current_run(call.store, call.name)
        finest = Level(level.lower())
        rows = read_lines(call.store.engine, call.name, finest, most=tail)
        last = 0
        if as_json:
            return print_json([log_line(row) for row in rows])
        while True:
            for line in map(log_line, rows):
                data = "" if line["data"] is None else f" {json.dumps(line['data'])}"
                if json_lines:
                    print(json.dumps(line), flush=True)
                else:
                    say(f"{line['at']} {line['level']:8} {line['message']}{data}")
            if not follow:
                return None
            sleep(_POLL_SECONDS)
            last = rows[-1]["id"] if rows else last
            rows = read_lines(call.store.engine, call.name, finest, last)
