"""What is not in the target as a user would assume."""

from collections import Counter
from collections.abc import Iterable
from textwrap import fill

from transfer.cli.terminal import say
from transfer.reports.common import Report

_MAX_NAMED = 3
# A target such as DuckDB takes none of these, and a summary that named each would be mostly that.
_COUNTED = ("primary key", "index", "foreign key")

# How an item begins, and what several are called. First come those without which the target shows,
# takes or computes other rows than the source; then what an application would miss; then the rest.
_GRAVE = {
    "row security": "tables with row security",
    "policy": "policies",
    "large objects": "sets of large objects",
    "primary key": "primary keys",
    "the definition of primary key": "definitions of primary keys",
    "the expression that generates": "generated columns",
    "trigger": "triggers",
    "rule": "rules",
    "foreign key": "foreign keys",
    "check": "checks",
    "NOT NULL": "NOT NULL constraints",
    "counter": "counters",
    "the next value of": "next values of sequences",
    "sequence": "sequences",
    "default of": "defaults",
    "the type of": "column types",
    "collation of": "collations",
}
_MISSED = {
    "index": "indexes",
    "view": "views",
    "materialized view": "materialized views",
    "routine": "routines",
    "partitions": "partitioned tables",
    "grants": "grants",
    "": "other things",
}
_SLIGHT = dict.fromkeys(
    (
        *("comment", "the name of", "storage", "compression", "statistics", "planner options"),
        *("clustering", "tablespace", "virtual generation"),
    ),
    "comments, names and settings",
)
_PLURALS = _GRAVE | _MISSED | _SLIGHT
_ORDER = list(_PLURALS)


def remarks(report: Report, most: int | None) -> None:
    for table in report["tables"]:
        for note in table["notes"]:
            say(f"  note: {table['name']} {note}", "yellow")
    left = [(f"{t['name']}: ", part) for t in report["tables"] for part in t["left_behind"]]
    left += [("", part) for part in report["left_behind"]]
    if not left:
        return
    say("\nNot carried over:")
    numbers = Counter(_kind(part) for _, part in left)
    counted = {kind for kind in _COUNTED if most and numbers[kind] > _MAX_NAMED}
    if counted:
        many = (part for _, part in left if _kind(part) in counted)
        _show(f"{_tally(many)} (transfer plan names them)")
    lines = _lines([(owner, part) for owner, part in left if _kind(part) not in counted])
    for owner, parts in lines[:most]:
        _show(owner + ", ".join(parts))
    if hidden := [part for _, parts in lines[most or len(lines) :] for part in parts]:
        _show(f"and more ({_tally(hidden)}), all in:")
        say(f"    transfer status {report['name']} --json", "dim")


def _lines(left: list[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    """A line for each owner and degree of harm, the gravest first."""
    lines: dict[tuple[str, bool, bool], list[str]] = {}
    for owner, part in sorted(left, key=lambda each: _ORDER.index(_kind(each[1]))):
        kind = _kind(part)
        lines.setdefault((owner, kind in _GRAVE, kind in _SLIGHT), []).append(part)
    return [(owner, parts) for (owner, _, _), parts in lines.items()]


def _kind(part: str) -> str:
    return next((kind for kind in _PLURALS if kind and part.startswith(kind)), "")


def _tally(parts: Iterable[str]) -> str:
    kinds = sorted(map(_kind, parts), key=_ORDER.index)
    numbers = Counter(_PLURALS[kind] for kind in kinds)
    return ", ".join(f"{plural}: {number:,}" for plural, number in numbers.items())


def _show(line: str) -> None:
    say(
        fill(line, 80, initial_indent="  ", subsequent_indent="    ", break_long_words=False), "dim"
    )
