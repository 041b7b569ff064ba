"""Reports and errors, in words."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from textwrap import fill, indent

from rich.filesize import decimal

from transfer.cli.terminal import count, duration, print_json, print_table, say, scrubbed, warn
from transfer.compare.difference import Difference
from transfer.errors import TransferError
from transfer.reports.words import Report
from transfer.safety.reasons import Reason, Refused

_STYLES = {
    "completed": "green",
    "running": "cyan",
    "following": "cyan",
    "created": "",
    **dict.fromkeys(("stopped", "paused", "parked", "waiting"), "yellow"),
}
_MOST_REMARKS, _MOST_NAMED, _MOST_ROUNDS = 20, 3, 10
# A target such as DuckDB takes none of these, and a summary that named each would be mostly that.
_COUNTED = {"primary key": "primary keys", "index ": "indexes", "foreign key ": "foreign keys"}
_NO_LOCK = "Read with no-lock: the target may not match the source as it was at any one moment."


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
        paused = f", paused {duration(report['paused_seconds'])}" * bool(report["paused_seconds"])
        say(f"  started {report['started_at']}{ended}", "dim")
        say(f"  working {duration(report['working_seconds'])}{paused}", "dim")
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
    _remarks(report, most=_MOST_REMARKS)
    if report["locking"] == "no-lock":
        say(f"  {_NO_LOCK}", "yellow")
    if report["state"] == "failed" and (error := attempt["error"] or report["why"]):
        say(f"\n{error}", "red")
    for line in _outlook(report):
        say(line)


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
        "lag": duration(feed["lag_seconds"]),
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
        say(f"  {feed['warning'].replace('NAME', report['name'])}", "yellow")


def _remarks(report: Report, most: int | None) -> None:
    for table in report["tables"]:
        for note in table["notes"]:
            say(f"  note: {table['name']} {note}", "yellow")
    left = [(t["name"], t["left_behind"]) for t in report["tables"]]
    lines = []
    for kind, plural in _COUNTED.items() if most else ():
        number = sum(part.startswith(kind) for _, parts in left for part in parts)
        if number > _MOST_NAMED:
            lines.append(f"{number:,} {plural}")
            left = [(name, [p for p in parts if not p.startswith(kind)]) for name, parts in left]
    lines = [", ".join(lines) + " (transfer plan names them)"] if lines else []
    lines += [f"{name}: {', '.join(parts)}" for name, parts in left if parts]
    lines += [", ".join(report["left_behind"])] * bool(report["left_behind"])
    if lines:
        say("\nNot carried over:")
    for line in lines[:most]:
        say(
            fill(line, 80, initial_indent="  ", subsequent_indent="    ", break_long_words=False),
            "dim",
        )
    if most and len(lines) > most:
        say(f"  and more, all in:  transfer status {report['name']} --json", "dim")


def plan(report: Report) -> None:
    say(f"{report['name']}: plan", "bold")
    say(f"  from {report['from']}\n  to   {report['to']}\n", "dim")
    if tables := report["tables"]:
        rows = [
            (
                t["name"] + f" -> {t['target']}" * (t["target"] != t["name"]),
                f"{'under ' * t['filtered']}{t['estimated_rows']:,}",
                decimal(t["estimated_bytes"]),
                str(t["chunks"]),
                "existing" if t["exists"] else "new",
            )
            for t in tables
        ]
        sums = [sum(t[f"estimated_{key}"] for t in tables) for key in ("rows", "bytes")]
        total = ("total", f"{sums[0]:,}", decimal(sums[1]), "", "")
        print_table(("table", "about rows", "size", "chunks", "target"), [*rows, total], (0, 4))
        say()
    if types := [
        (f"{t['target']}.{c['column']}", c["from"], c["to"]) for t in tables for c in t["types"]
    ]:
        print_table(("column", "source type", "target type"), types, (0, 1, 2))
        say()
    for title in ("locks", "resume"):
        say(
            fill(
                report[title],
                80,
                initial_indent=f"{title.title() + ':':8}",
                subsequent_indent=" " * 8,
            )
        )
    for table in (table for table in tables if table["rounds"]):
        say(
            fill(
                f"{table['name']} {table['rounds']}.",
                80,
                initial_indent="Feed:   ",
                subsequent_indent=" " * 8,
            )
        )
    _remarks(report, most=None)
    for table in tables:
        if "ddl" in table:
            say("\n" + "".join(f"{statement};\n" for statement in table["ddl"]).rstrip())
    say()
    for failure in report["failures"]:
        say(failure["error"] + (f"  [{failure['code']}]" if failure["code"] else ""), "red")
        if failure["remedy"]:
            say(indent(failure["remedy"], "  "))
    if report["ok"]:
        say("Nothing was written. Every check passed.", "green")


def failures(
    reasons: Sequence[Reason], problems: Sequence[TransferError], words: Mapping[str, str]
) -> list[Report]:
    refusals = [
        {
            "code": r.code,
            "error": f"{r.summary} ({'; '.join(r.evidence)})",
            "remedy": _filled(r.remedy, words),
        }
        for r in reasons
    ]
    return [*refusals, *({"code": None, "error": p.message, "remedy": p.remedy} for p in problems)]


def _filled(remedy: str, words: Mapping[str, str]) -> str:
    return re.sub(r"\{(job|to|start)\}", lambda gap: words.get(gap[1], ""), remedy)


def _heading(report: Report) -> None:
    where = (
        ""
        if report["state"] in ("completed", "following", "created", "waiting", "parked")
        else f" in {report['phase']}"
    )
    line = f"{report['name']}: {report['state']}{where}, {count(report['rows'], 'row')}"
    say(line, f"bold {_STYLES.get(report['state'], 'red')}")


def _phases(report: Report) -> None:
    if report["phases"]:
        times = (f"{phase['name']} {duration(phase['seconds'])}" for phase in report["phases"])
        kept_whole = ", ".join(each.replace(" ", "\0") for each in times)
        say(
            "\n"
            + fill(
                kept_whole, 80, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
            ).replace("\0", " ")
        )


def stats(report: Report) -> None:
    attempt = report["attempt"]
    say(
        f"{report['name']}: attempt {attempt['number']} wrote {count(attempt['rows'], 'row')}\n",
        "bold",
    )
    rows = [
        (t["name"], f"{t['rows']:,}", decimal(t["bytes"]), str(t["chunks"]))
        for t in report["tables"]
    ]
    print_table(("table", "rows", "size", "chunks"), rows)
    _phases(report)
    say()
    print_table(
        ("attempt", "by", "started (UTC)", "ended as", "time", "rows/s"),
        [
            (
                str(a["number"]),
                a["command"],
                a["started_at"].replace("T", " ").rstrip("Z"),
                a["state"],
                duration(a["seconds"]),
                f"{a['rows'] / a['seconds']:,.0f}" if a["seconds"] else "",
            )
            for a in report["attempts"]
        ],
        left=(0, 1, 2, 3),
    )
    if rounds := report["rounds"][-_MOST_ROUNDS:]:
        say()
        print_table(
            ("round", "as of (UTC)", "watermark", "written", "deleted", "compared"),
            [
                (
                    str(r["number"]),
                    r["as_of"].replace("T", " ").rstrip("Z"),
                    r["position"],
                    f"{r['written']:,}",
                    f"{r['deleted']:,}",
                    ", ".join(r["compared"]),
                )
                for r in rounds
            ],
            left=(0, 1, 2, 5),
        )


def jobs(reports: Sequence[Report]) -> None:
    if not reports:
        say("There are no jobs yet. To see one at work:  transfer demo")
        return
    rows = [(r["name"], r["state"], r["phase"], f"{r['rows']:,}", r["to"]) for r in reports]
    print_table(("job", "state", "phase", "rows", "to"), rows, left=(0, 1, 2, 4))


def differences(found: Sequence[Difference]) -> None:
    rows = [(d.name, f"{d.missing:,}", f"{d.extra:,}", f"{d.different:,}") for d in found if d]
    print_table(("table", "missing", "extra", "different"), rows)
    for difference in found:
        for example in difference.examples:
            say(f"  {difference.name} {example}", "dim")


def differences_json(found: Sequence[Difference]) -> list[Report]:
    return [asdict(difference) for difference in found]


def error(
    problem: TransferError, verb: str, job: str, words: Mapping[str, str], as_json: bool
) -> None:
    """`words` fills the gaps in a refusal's remedy."""
    if not isinstance(problem, Refused):
        warn(problem.message, "red")
        if problem.remedy:
            warn(problem.remedy)
        if as_json:
            print_json({"error": scrubbed(problem.message), "remedy": problem.remedy})
        return
    remedies = [
        _filled(problem.remedy_for(reason), {**words, "job": job}) for reason in problem.reasons
    ]
    verb = verb if problem.untouched or verb == "cut over" else "go on with"
    for reason in problem.reasons:
        warn(f'Cannot {verb} "{job}": {reason.summary}.  [{reason.code}]', "red")
        for line in reason.evidence:
            warn(f"  {line}")
    warn("Nothing was changed." if problem.untouched else "What was committed is kept.")
    for line in dict.fromkeys(line for remedy in remedies for line in remedy.splitlines()):
        warn(line)
    if as_json:
        reasons = [
            {
                "code": r.code,
                "table": r.table,
                "evidence": "\n".join((r.summary, *r.evidence)),
                "remedy": remedy,
            }
            for r, remedy in zip(problem.reasons, remedies, strict=True)
        ]
        print_json({"safe": False, "reasons": reasons})


def repaired(found: Sequence[Difference]) -> None:
    if any(found):
        say("Repaired:", "bold")
        differences(found)
    else:
        say("No copied row had changed.")
    say()


def verified(job: str, found: Sequence[Difference], was_repaired: bool, finished: bool) -> None:
    if not any(found):
        say(f"{job}: the target equals the source, in {count(len(found), 'table')}.", "bold green")
        if rejected := sum(difference.rejected for difference in found):
            say(
                f"  That is apart from {count(rejected, 'row')} set aside, all on record.", "yellow"
            )
    elif was_repaired:
        repaired(found)
        say(f"{job}: the target now equals the source.", "bold green")
    else:
        say(f"{job}: the target differs from the source.", "bold red")
        differences(found)
        command = "verify" if finished else "resume"
        say(f"To write the differences:  transfer {command} {job} --repair")
