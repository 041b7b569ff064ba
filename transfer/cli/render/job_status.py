"""Where a job stands, in words."""

from textwrap import fill

from rich.filesize import decimal

from transfer.cli.render.omissions import remarks
from transfer.cli.terminal import print_table, say
from transfer.reports.common import Report, failed_before_work
from transfer.reports.formatting import count, span
from transfer.reports.summary import NO_LOCK

_STYLES = {
    "completed": "green",
    "running": "cyan",
    "following": "cyan",
    "created": "",
    **dict.fromkeys(("stopped", "paused", "parked", "waiting"), "yellow"),
}
_MAX_REMARKS = 20


def style_of(state: str) -> str:
    return _STYLES.get(state, "red")


def status(report: Report) -> None:
    _heading(report)
    say(f"  from {report['from']}\n  to   {report['to']}", "dim")
    if report["tables"]:
        say()
        rows = [
            (t["name"], f"{t['rows']:,}", decimal(t["bytes"]), f"{t['chunks_done']}/{t['chunks']}")
            for t in report["tables"]
        ]
        total = (
            "total",
            f"{report['rows']:,}",
            decimal(sum(t["bytes"] for t in report["tables"])),
            "",
        )
        print_table(("table", "rows", "size", "chunks"), [*rows, total])
    _phases(report)
    attempt = report["attempt"]
    if attempt["number"]:
        ended = f", ended {report['ended_at']}" * bool(report["ended_at"])
        paused = f", paused {span(report['paused_seconds'])}" * bool(report["paused_seconds"])
        say(f"  started {report['started_at']}{ended}", "dim")
        say(f"  working {span(report['working_seconds'])}{paused}", "dim")
    if attempt["number"] > 1:
        say(f"  attempt {attempt['number']} wrote {count(attempt['rows'], 'row')}")
    for table in report["tables"]:
        if table["rejected"]:
            rows_aside = count(table["rejected"], "row")
            say(
                f"  {table['name']}: {rows_aside} set aside, in the target's _transfer_rejects",
                "yellow",
            )
        if table["replaced"]:
            say(f"  {table['name']}: {count(table['replaced'], 'value')} replaced", "yellow")
    if report["feed"]:
        _feed(report)
    remarks(report, most=_MAX_REMARKS)
    if report["locking"] == "no-lock":
        say(f"  {NO_LOCK}", "yellow")
    failed = report["state"] == "failed" and not report["refusal"]
    if failed and (error := report["why"] if failed_before_work(report) else attempt["error"]):
        say(f"\n{error}", "red")
    for line in _outlook(report):
        say(line)


def _heading(report: Report) -> None:
    where = (
        ""
        if report["state"] in ("completed", "following", "created", "waiting", "parked")
        else f" in {report['phase']}"
    )
    state = report["state"]
    if state == "failed" and report["refusal"]:
        state, where = "refused", ""
    elif failed_before_work(report):
        where = " to run"
    line = f"{report['name']}: {state}{where}, {count(report['rows'], 'row')}"
    say(line, f"bold {style_of(state)}")


def _phases(report: Report) -> None:
    if report["phases"]:
        times = (f"{phase['name']} {span(phase['seconds'])}" for phase in report["phases"])
        kept_whole = ", ".join(each.replace(" ", "\0") for each in times)
        say(
            "\n"
            + fill(
                kept_whole, 80, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
            ).replace("\0", " ")
        )


def _outlook(report: Report) -> list[str]:
    """What the job is waiting for, or what a person can do next."""
    name, state, lines = report["name"], report["state"], []
    for script in report["scripts"]:
        if script["state"] == "begun" and state in ("crashed", "stopped", "failed"):
            lines.append(f"The {script['stage']} script {script['name']} was cut off.")
    if parking := report["parking"]:
        when = f", next at {parking['next_at']}" * bool(parking["next_at"])
        why = f"Parked: {report['why']}. " * (state == "parked")
        lines.append(f"{why}Retries: {parking['retries']:,}{when}.")
    if report["refusal"]:
        lines.append(f"Refused, and waiting for a person: {report['refusal']}")
    elif report["next_tick"]:
        lines.append(f"Next tick, if `transfer serve` is running: {report['next_tick']}")
    if report["queue_position"] and state != "parked":
        lines.append(f"Number {report['queue_position']} in the queue of `transfer serve`.")
    elif state in ("created", "paused", "stopped", "crashed", "failed"):
        command = "resume"
        if state != "paused" and (state == "created" or report["phase"] == "extract"):
            command = "start"
        elif state != "paused" and (
            report["follow"] or (report["feed"] and report["phase"] == "catch-up")
        ):
            command = "follow"
        lines.append(f"To {'begin' if state == 'created' else 'go on'}:  transfer {command} {name}")
    return ["", *lines] if lines else []


def _feed(report: Report) -> None:
    feed = report["feed"]
    if feed["cut_over_at"]:
        say(
            f"\nCut over at {feed['cut_over_at']}: every row was verified, and the feed released.",
            "green",
        )
        return
    if not (last := feed["last_round"]):
        return
    lines = {
        "lag": span(feed["lag_seconds"]),
        "watermark": feed["position"],
        "last transaction": feed["last_transaction"],
        "last round": f"{count(last['written'], 'row')} written, {last['deleted']:,} deleted",
        "it compared": ", ".join(
            f"{name} ({why})" for name, why in [*last["compared"].items()][:5]
        ),
        "all last compared": feed["compared_at"],
    }
    if feed["held_bytes"] is not None:
        old = " at the last round; the source did not answer" * feed["held_is_old"]
        lines["log held back"] = decimal(feed["held_bytes"]) + old
    say()
    for label, value in lines.items():
        if value:
            say(f"  {label:19}{value}")
    if feed["warning"]:
        say(f"  {feed['warning']}", "yellow")
