"""Statistics, in 80 columns."""

from collections.abc import Sequence
from textwrap import fill

from rich.filesize import decimal

from transfer.cli.render.job_status import style_of
from transfer.cli.terminal import print_table, say
from transfer.reports.common import Report
from transfer.reports.formatting import count, moment, short, span
from transfer.reports.summary import comparison_words, count_words

_MAX_TABLES, _MAX_LINES = 20, 10


def stats(report: Report) -> None:
    attempt, total = report["attempt"], report["total"]
    title = f"{report['name']}: {report['state']}"
    style = f"bold {style_of(report['state'])}"
    if not attempt["number"]:
        return say(f"{title}; it has not run yet", style)
    say(f"{title}; attempt {attempt['number']} wrote {count(attempt['rows'], 'row')}", style)
    ended = f", ended {moment(total['ended_at'])}" if total["ended_at"] else ""
    say(f"  started {moment(total['started_at'])}{ended} (all times UTC)")
    say(f"  working {span(total['working_seconds'])}, paused {span(total['paused_seconds'])}")
    if len(report["attempts"]) > 1:
        _measures(f"Since the last resume (attempt {attempt['number']})", attempt, report)
    _measures("In total", total, total)
    _attempts(report["attempts"])
    if len(report["runs"]) > 1:
        _runs(report["runs"])
    if report["rounds"]:
        _rounds(report["rounds"])
    say("\nVerification", "bold")
    for _, words in (count_words(report), comparison_words(report)):
        say(fill(words, 80, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False))
    return None


def _cut(text: str, width: int) -> str:
    """Keeps the end too, where names and positions tend to differ."""
    return text if len(text) <= width else f"{text[: width - 9]}…{text[-8:]}"


def _measures(title: str, whole: Report, parts: Report) -> None:
    def line(name: str, each: Report, seconds: float) -> tuple[str, ...]:
        rows, size, rate = each["rows"], each["bytes"], each["rows_per_second"]
        return (
            _cut(name, 26),
            f"{rows:,}",
            decimal(size) if size else "",
            span(seconds) if seconds else "",
            short(rate) if rate else "",
        )

    tables = sorted(parts["tables"], key=lambda table: -table["rows"])
    header = ("rows", "size", "time", "rows/s")
    say(f"\n{title}", "bold")
    lines = [line(table["name"], table, table["seconds"]) for table in tables[:_MAX_TABLES]]
    if len(tables) > _MAX_TABLES:
        lines.append((f"and {len(tables) - _MAX_TABLES:,} more, in --csv", "", "", "", ""))
    print_table(("table", *header), [*lines, line("all", whole, whole["working_seconds"])])
    if parts["phases"]:
        say()
        print_table(("phase", *header), [line(p["name"], p, p["seconds"]) for p in parts["phases"]])


def _latest(title: str, items: Sequence[Report]) -> Sequence[Report]:
    more = f" (the last {_MAX_LINES} of {len(items):,}; all are in --csv)"
    say(f"\n{title}{more * (len(items) > _MAX_LINES)}", "bold")
    return items[-_MAX_LINES:]


def _attempts(attempts: Sequence[Report]) -> None:
    rows = [
        (
            str(a["number"]),
            a["command"],
            moment(a["started_at"])[5:-3],
            a["state"],
            span(a["working_seconds"]),
            short(a["rows"]),
            short(a["rows_per_second"]) if a["rows_per_second"] else "",
        )
        for a in _latest("Attempts", attempts)
    ]
    print_table(("#", "by", "started", "state", "working", "rows", "rows/s"), rows, (1, 2, 3))


def _runs(runs: Sequence[Report]) -> None:
    rows = [
        (
            str(r["number"]),
            moment(r["started_at"]),
            r["state"],
            span(r["working_seconds"]),
            f"{r['rows']:,}",
        )
        for r in _latest("Runs", runs)
    ]
    print_table(("#", "started", "state", "working", "rows"), rows, (1, 2))


def _rounds(rounds: Sequence[Report]) -> None:
    rows = [
        (
            str(r["number"]),
            moment(r["as_of"])[5:],
            _cut(r["position"], 19),
            short(r["written"]),
            short(r["deleted"]),
            count(len(r["compared"]), "table") if r["compared"] else "",
        )
        for r in _latest("Watermarks", rounds)
    ]
    print_table(("#", "as of", "watermark", "written", "deleted", "compared"), rows, (1, 2, 5))
