"""What is not in the target as a user would assume."""

from textwrap import fill

from transfer.cli.terminal import say
from transfer.reports.words import Report

_MOST_NAMED = 3
# A target such as DuckDB takes none of these, and a summary that named each would be mostly that.
_COUNTED = {"primary key": "primary keys", "index ": "indexes", "foreign key ": "foreign keys"}


def remarks(report: Report, most: int | None) -> None:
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
