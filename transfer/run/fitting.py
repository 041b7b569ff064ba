"""Choosing each column's type in the target, or checking the one that it already has."""

from dataclasses import replace

from transfer.engines.dialect import Dialect
from transfer.model.plan import Fit, TablePlan
from transfer.model.tables import Column, Table, TableName
from transfer.model.types import TEXT, DataType, Kind, carried_as
from transfer.run.naming import column_names


class Unfit(Exception):
    """An existing table cannot take the source's values unchanged."""


def fit(
    source: Table,
    name: TableName,
    existing: Table | None,
    dialect: Dialect,
    same_engine: bool,
    takes_raw: bool,
) -> Fit:
    names = column_names([column.name for column in source.columns], dialect)
    renamed = dict(zip((column.name for column in source.columns), names, strict=True))
    pairs = [
        _new(column, renamed[column.name], column.name in source.key, dialect, same_engine)
        for column in source.columns
    ]
    ideal = dialect.fit_together([c for c, _ in pairs], [renamed[part] for part in source.key])
    pairs = [(column, carried) for column, (_, carried) in zip(ideal, pairs, strict=True)]
    if existing:
        present = {dialect.fold(column.name): column for column in existing.columns}
        pairs = [
            _existing(column, pair, present.get(dialect.fold(pair[0].name)), same_engine)
            for column, pair in zip(source.columns, pairs, strict=True)
        ]
    columns = tuple(column for column, _ in pairs)
    key = tuple(columns[list(renamed).index(part)].name for part in source.key)
    target = Table(name, columns, key)
    raw = (
        same_engine
        and takes_raw
        and all(ours.native == theirs.native for ours, theirs in zip(ideal, columns, strict=True))
    )
    return Fit(target, tuple(carried for _, carried in pairs), (existing or target).shape, raw)


def _new(
    column: Column, name: str, in_key: bool, dialect: Dialect, same_engine: bool
) -> tuple[Column, DataType]:
    if same_engine and column.native:
        carried = TEXT if column.type.kind in dialect.exact_only_as_text else column.type
        return replace(column, name=name, declared=column.native), carried
    declared, chosen = dialect.choose(column.type, in_key)
    as_text = chosen.kind is Kind.TEXT and column.type.kind not in (Kind.TEXT, Kind.OTHER)
    carried = TEXT if as_text else column.type
    return Column(name, chosen, declared, column.nullable, declared), carried


def _existing(
    source: Column, ideal: tuple[Column, DataType], found: Column | None, same_engine: bool
) -> tuple[Column, DataType]:
    wanted, carried = ideal
    if found is None:
        raise Unfit(f'it has no column "{wanted.name}"')
    if wanted.declared == (found.native or found.declared):
        return found, carried
    if same_engine and replace(found, name=source.name, nullable=source.nullable) == source:
        return found, carried
    if other := carried_as(source.type, found.type):
        # Text between two servers of one kind holds the values that Arrow does not.
        return found, carried if same_engine and other == source.type else other
    raise Unfit(
        f'its column "{found.name}" is {found.native or found.declared}, which could change values of'
        f" {source.declared or 'the source'}; {wanted.declared} would not"
    )


def remarks(plan: TablePlan) -> list[str]:
    """Whatever is not in the target as a user would assume."""
    notes = []
    if plan.source.name.name != plan.target.name.name:
        notes.append(f"is named {plan.target.name} in the target")
    for ours, theirs in zip(plan.source.columns, plan.target.columns, strict=True):
        if ours.name.lower() != theirs.name.lower():
            notes.append(f'column "{ours.name}" is named "{theirs.name}" in the target')
        if theirs.type.kind is Kind.TEXT and ours.type.kind is not Kind.TEXT and not ours.type.size:
            notes.append(f'column "{ours.name}" ({ours.declared or "no type"}) arrives as text')
    return notes
