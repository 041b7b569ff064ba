"""What a comparison found, and what was repaired."""

from collections.abc import Sequence

from transfer.cli.terminal import print_table, say, say_wrapped
from transfer.reports.common import Report
from transfer.reports.formatting import count
from transfer.reports.repairs import KINDS, describe_repair


def print_verification(job: str, report: Report, loaded: bool) -> None:
    tables = report["tables"]
    differing = [table for table in tables if any(table[kind] for kind in KINDS)]
    if not differing:
        say(f"{job}: the target equals the source, in {count(len(tables), 'table')}.", "bold green")
        if rejected := sum(table["rejected"] for table in tables):
            say(f"  That leaves out {count(rejected)} set aside in _transfer_rejects.", "yellow")
    elif report["repaired"]:
        print_repairs("Rows brought up to date:", differing, differing)
        say(f"\n{job}: the target now equals the source.", "bold green")
    else:
        say(f"{job}: the target differs from the source.", "bold red")
        rows = [(table["name"], *(f"{table[kind]:,}" for kind in KINDS)) for table in differing]
        print_table(("table", "missing rows", "extra rows", "rows with other values"), rows)
        for table in differing:
            for example in table["examples"]:
                say(f"  {table['name']} {example}", "dim")
        command = "verify" if loaded else "resume"
        say(f"To bring these rows up to date:  transfer {command} {job} --repair")


def print_repairs(title: str, repairs: Sequence[Report], compared: Sequence[Report] = ()) -> None:
    """`compared` has examples of the rows. They are never recorded, since they hold keys."""
    examples = {table["name"]: table["examples"] for table in compared}
    say(title, "bold")
    for repair in repairs:
        say_wrapped(describe_repair(repair))
        # Rows that only lacked a new column were not wrong, so none is singled out.
        if not repair.get("new_columns"):
            for example in examples.pop(repair["name"], ()):
                say(f"    was {example}", "dim")
