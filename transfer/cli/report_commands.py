"""The commands that report on jobs, and change none."""

import sys
from pathlib import Path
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


def list_jobs(
    watch: Annotated[bool, typer.Option("--watch", help="A live board, until Ctrl-C.")] = False,
    as_json: o.Json = False,
) -> None:
    """Show every job."""
    from contextlib import suppress

    from transfer.cli import job_list
    from transfer.cli.invocation import invoked
    from transfer.reports.status import all_jobs

    with invoked("list", "", as_json) as call:
        if watch and as_json:
            raise BadUsage("--json prints one document, so it cannot go with --watch.")
        if watch:
            with suppress(KeyboardInterrupt):
                job_list.watch(lambda: all_jobs(call.store))
        else:
            call.show(all_jobs(call.store), job_list.jobs)


def stats(
    name: o.Name,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print one CSV table.")] = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Write a self-contained report."),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Show rows, bytes, rate and time, since the last resume and in total."""
    from transfer.cli import render
    from transfer.cli.invocation import invoked
    from transfer.cli.terminal import warn
    from transfer.reports import stats as reports
    from transfer.reports.csv_export import write_sheet
    from transfer.reports.run_details import read_course

    with invoked("show", name, as_json) as call:
        if as_csv and as_json:
            raise BadUsage("Give only one of --csv and --json.")
        course = read_course(call.store, call.name)
        report = reports.stats(call.store, course)
        if html:
            from transfer.reports.html_report import page

            html.write_text(page(report, course), "utf-8", "backslashreplace")
            warn(f"Wrote {html}")
        if as_csv:
            write_sheet(report, sys.stdout)
        elif as_json or not html:
            call.show(report, render.stats)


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
    from transfer.reports.common import log_line
    from transfer.reports.status import current_run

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
