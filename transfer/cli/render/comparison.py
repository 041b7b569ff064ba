"""What a comparison found, and what was repaired."""

from collections.abc import Sequence
from dataclasses import asdict

from transfer.cli.terminal import print_table, say
from transfer.compare.difference import Difference
from transfer.reports.common import Report
from transfer.reports.formatting import count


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


def repaired(found: Sequence[Difference]) -> None:
    if any(found):
        say("Repaired:", "bold")
        differences(found)
    else:
        say("No copied row had changed.")
    say()


def differences(found: Sequence[Difference]) -> None:
    rows = [(d.name, f"{d.missing:,}", f"{d.extra:,}", f"{d.different:,}") for d in found if d]
    print_table(("table", "missing", "extra", "different"), rows)
    for difference in found:
        for example in difference.examples:
            say(f"  {difference.name} {example}", "dim")


def differences_json(found: Sequence[Difference]) -> list[Report]:
    return [asdict(difference) for difference in found]
