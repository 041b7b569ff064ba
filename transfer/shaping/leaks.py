"""Ways in which a mapping would let the values of a column through although it seems to mask it."""

import unicodedata
from collections.abc import Collection, Iterator, Sequence

from transfer.engines.sql.expressions import mentioned
from transfer.errors import BadUsage
from transfer.model.mapping import Mapping
from transfer.model.plan import TablePlan
from transfer.model.structure import Structure
from transfer.model.tables import Table, TableName

_REMEDY = "Drop or mask it too. To copy it as it is, give it a mask that is just its own name."


def check_added(name: str, in_clear: dict[str, str]) -> None:
    """`in_clear` maps the old and new name of each unmasked column to its name in the source."""
    for other, column in in_clear.items():
        if name != other and _alike(name, other):
            raise BadUsage(
                f'"{name}" would be added as a new column, and "{column}" copied in clear',
                f'To mask that column, write "{column}" under mask. To add one, compute it under'
                f' another name and rename that to "{name}".',
            )


def _alike(one: str, other: str) -> bool:
    """Say whether names differ only in case, accents, punctuation or two swapped letters."""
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
            raise BadUsage(f'"{column}" is generated from the masked "{origin}"', _REMEDY)


def _generated_from(source: Table, origins: Sequence[str]) -> list[tuple[str, str]]:
    """Pair each generated column with its origin. One generated column may be made from another."""
    reached = [(name, name) for name in origins]
    for name, origin in reached:
        for column in source.columns:
            is_new = column.name not in dict(reached)
            if is_new and column.generated and mentioned(column.generated, [name]):
                reached.append((column.name, origin))
    return reached[len(origins) :]


def find_leaks(
    plan: TablePlan,
    mapping: Mapping,
    structure: Structure,
    others: dict[TableName, TablePlan],
    engine: str,
) -> Iterator[BadUsage]:
    """Yield an error for each column that the catalog shows to repeat what one of `others` hides."""
    in_clear = {column.name for column in plan.fit.shaped.columns if not column.expression}
    in_clear -= mapping.let_through(list(in_clear))

    def leak(column: str, how: str) -> BadUsage:
        return BadUsage(f'"{column}" of {plan.name} {how}.', _REMEDY)

    for key in structure.foreign_keys:
        other = others.get(TableName(key.parent_schema, key.parent))
        for column, parent in zip(key.columns, key.parent_columns, strict=False):
            if other and column in in_clear and parent in other.masked:
                yield leak(column, f'refers to the masked "{parent}" of {key.parent}')
    for ancestor in (TableName(*name) for name in structure.ancestors):
        if other := others.get(ancestor):
            for column in sorted(in_clear.intersection(other.hidden)):
                yield leak(column, f"is inherited from {other.name}, where it is hidden")
    if plan.source.name not in others:
        return
    masked = plan.masked
    dropped = [name for name in plan.hidden if name not in masked]
    for column, origin in _generated_from(plan.source, dropped):
        if column in in_clear:
            yield leak(column, f'is generated from "{origin}", which is not copied')
    for default in structure.defaults:
        named = mentioned(default.native or "", masked)
        if default.column in in_clear and default.native and default.constant is None and named:
            # The parser takes long to load, so it is imported only when it is needed.
            from transfer.engines.sql.filters import columns_in

            if read := columns_in(default.native, engine, named):
                yield leak(default.column, f'takes its default from the masked "{read[0]}"')
