"""Ways in which a mapping would let the values of a column through although it seems to mask it."""

import unicodedata
from collections.abc import Collection, Iterator, Sequence

from transfer.engines.sql.expressions import mentioned
from transfer.errors import BadUsage
from transfer.model.mapping import Mapping
from transfer.model.plan import TablePlan
from transfer.model.structure import Structure
from transfer.model.tables import Table, TableName

_WAYS_OUT = "Drop or mask it too. To copy it as it is, give it a mask that is just its own name."


def check_added(name: str, in_clear: dict[str, str]) -> None:
    """`in_clear` has the source's name of each column that is copied, by each name that it goes by."""
    for other, column in in_clear.items():
        if name != other and _alike(name, other):
            raise BadUsage(
                f'"{name}" would be added as a new column, and "{column}" copied in clear',
                f'To mask that column, write "{column}" under mask. To add one, compute it under'
                f' another name and rename that to "{name}".',
            )


def _alike(one: str, other: str) -> bool:
    """They differ only in case, accents, punctuation, or two letters that have changed places."""
    first, second = _letters(one), _letters(other)
    if not first or len(first) != len(second):
        return False
    swapped = [(a, b) for a, b in zip(first, second, strict=True) if a != b]
    return not swapped or (
        len(swapped) == 2 and swapped[0] == swapped[1][::-1] and "".join(swapped[0]).isalpha()
    )


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


def check_generated(source: Table, masked: Sequence[str], in_clear: Collection[str]) -> None:
    for column, origin in _generated_from(source, masked):
        if column in in_clear:
            raise BadUsage(f'"{column}" is generated from the masked "{origin}"', _WAYS_OUT)


def _generated_from(source: Table, origins: Sequence[str]) -> list[tuple[str, str]]:
    """Each column with its origin. One generated column may be made from another."""
    reached = [(name, name) for name in origins]
    for name, origin in reached:
        for column in source.columns:
            is_new = column.name not in dict(reached)
            if is_new and column.generated and mentioned(column.generated, [name]):
                reached.append((column.name, origin))
    return reached[len(origins) :]


def copies(
    plan: TablePlan,
    mapping: Mapping,
    structure: Structure,
    others: dict[TableName, TablePlan],
    engine: str,
) -> Iterator[BadUsage]:
    """For each column that the source's catalog shows to hold the values that one of `others` hides."""
    in_clear = {column.name for column in plan.fit.shaped.columns if not column.expression}
    in_clear -= mapping.let_through(list(in_clear))
    for key in structure.foreign_keys:
        other = others.get(TableName(key.parent_schema, key.parent))
        theirs = other.masked if other else []
        for column, parent in zip(key.columns, key.parent_columns, strict=False):
            if column in in_clear and parent in theirs:
                what = f'refers to the masked "{parent}" of {key.parent}'
                yield BadUsage(f'"{column}" of {plan.name} {what}.', _WAYS_OUT)
    for ancestor in (TableName(*name) for name in structure.ancestors):
        if other := others.get(ancestor):
            for column in sorted(in_clear.intersection(other.hidden)):
                what = f"is inherited from {other.name}, where it is hidden"
                yield BadUsage(f'"{column}" of {plan.name} {what}.', _WAYS_OUT)
    masked = plan.masked if plan.source.name in others else []
    if plan.source.name in others:
        dropped = [name for name in plan.hidden if name not in masked]
        for column, origin in _generated_from(plan.source, dropped):
            if column in in_clear:
                what = f'is generated from "{origin}", which is not copied'
                yield BadUsage(f'"{column}" of {plan.name} {what}.', _WAYS_OUT)
    for default in structure.defaults:
        named = mentioned(default.native or "", masked)
        if default.column in in_clear and default.native and default.constant is None and named:
            # Imported here, since the parser takes long to load.
            from transfer.engines.sql.filters import columns_in

            if read := columns_in(default.native, engine, named):
                what = f'takes its default from the masked "{read[0]}"'
                yield BadUsage(f'"{default.column}" of {plan.name} {what}.', _WAYS_OUT)
