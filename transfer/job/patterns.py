"""Which of the source's tables a job selects."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from transfer.errors import BadUsage
from transfer.model.plan import Selection
from transfer.model.tables import LEDGER_PREFIX, TableName


def select(names: Sequence[TableName], selection: Selection) -> list[TableName]:
    chosen = {name for pattern in selection.tables or ("*",) for name in _matches(names, pattern)}
    chosen -= {name for pattern in selection.exclude for name in _matches(names, pattern)}
    return sorted(chosen)


def select_strictly(names: Sequence[TableName], selection: Selection) -> list[TableName]:
    """For a new run, where a pattern that matches nothing is taken to be a slip."""
    for option, patterns in (("table", selection.tables), ("exclude", selection.exclude)):
        for pattern in patterns:
            if not _matches(names, pattern):
                guesses = get_close_matches(pattern, [str(name) for name in names], 3, 0.5)
                raise BadUsage(
                    f'The {option} pattern "{pattern}" matches no table in the source.',
                    f"Did you mean {' or '.join(guesses)}?" if guesses else None,
                )
    if chosen := select(names, selection):
        return chosen
    raise BadUsage("Every table is excluded." if selection.exclude else "The source has no tables.")


def _matches(names: Sequence[TableName], pattern: str) -> list[TableName]:
    spellings = {
        name: (str(name), f"{name.schema}.{name.name}")
        for name in names
        if not name.name.startswith(LEDGER_PREFIX)
    }
    if exact := [name for name, spelled in spellings.items() if pattern in spelled]:
        return exact
    wildcards = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    regex = re.compile(wildcards, re.I | re.S)
    return [name for name, spelled in spellings.items() if any(map(regex.fullmatch, spelled))]
