"""A plan, in words."""

from textwrap import fill, indent

from rich.filesize import decimal

from transfer.cli.render.omissions import remarks
from transfer.cli.terminal import print_table, say
from transfer.reports.common import Report

_ACTIONS = {"replaces": "replaces the source's column", "adds": "adds a column, and hides nothing"}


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
    if computed := [
        (f"{t['name']}.{c['column']}", _ACTIONS[c["action"]]) for t in tables for c in t["computed"]
    ]:
        print_table(("computed column", "what it does"), computed, (0, 1))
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
    remarks(report, most=None)
    for table in tables:
        if "ddl" in table:
            say("\n" + "".join(f"{statement};\n" for statement in table["ddl"]).rstrip())
    say()
    for failure in report["failures"]:
        say(failure["error"] + (f"  [{failure['code']}]" if failure["code"] else ""), "red")
        if failure["remedy"]:
            say(indent(failure["remedy"], "  "))
    for warning in report["warnings"]:
        say(warning, "yellow")
    if report["ok"] and report["warnings"]:
        say("Nothing was written. The job can start.", "green")
    elif report["ok"]:
        say("Nothing was written. Every check passed.", "green")
