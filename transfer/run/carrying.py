"""Which of a table's indexes, constraints and defaults still hold in the target, under its names."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from transfer.engines.builder import Part
from transfer.engines.dialect import Dialect
from transfer.engines.meanings import mentioned
from transfer.model.plan import TablePlan
from transfer.model.structure import (
    Check,
    Clock,
    Comment,
    Counter,
    Default,
    ForeignKey,
    Index,
    Structure,
)
from transfer.model.tables import Column, Table, TableName
from transfer.model.types import Kind
from transfer.run.naming import free, snake, suffixed

Item = TypeVar("Item", Index, ForeignKey, Check, Default, Counter, Comment)
OfColumn = TypeVar("OfColumn", Default, Counter)

_NUMBERS = (Kind.INTEGER, Kind.DECIMAL)
_DATE = r"(?!0000)\d{4}-(?!00)\d\d-(?!00)\d\d"
_CONSTANTS = {
    Kind.BOOLEAN: "[01]|true|false",
    Kind.INTEGER: r"-?\d+",
    Kind.DECIMAL: r"-?\d+(\.\d+)?",
    Kind.FLOAT: r"-?\d+(\.\d+)?",
    Kind.TEXT: "(?s).*",
    Kind.OTHER: "(?s).*",
    Kind.JSON: r"\{\}|\[\]",
    Kind.DATE: _DATE,
    Kind.TIME: r"[01]\d:\d\d:\d\d|2[0-3]:\d\d:\d\d",
    Kind.TIMESTAMP: rf"{_DATE}( \d\d:\d\d:\d\d)?",
}


def carry(
    plans: Sequence[TablePlan],
    structures: dict[int, Structure],
    claimed: Iterable[Table],
    dialect: Dialect,
    same_engine: bool,
    snake_case: bool,
) -> list[TablePlan]:
    """The plans, each with its source's structure (by plan number) put on its target table.

    `claimed` are the target's tables as the ledger has them, whichever job's they are.
    """
    namespace = _Namespace(plans, claimed, dialect)
    tables = {
        plan.source.name: _Table(
            plan, structures[plan.number], dialect, same_engine, snake_case, namespace
        )
        for plan in plans
    }
    return [table.with_structure(tables) for table in tables.values()]


def _same_type(ours: Column, theirs: Column) -> bool:
    """Between two servers of one engine. SQLite has no native types, only what a column holds."""
    return theirs.declared in (ours.declared, ours.native) or (
        not ours.native and ours.type == theirs.type
    )


class _Namespace:
    """Of indexes and constraints: in some engines their table's, in others the whole schema's."""

    def __init__(
        self, plans: Sequence[TablePlan], claimed: Iterable[Table], dialect: Dialect
    ) -> None:
        self._dialect = dialect
        self._taken = {dialect.fold(plan.target.name.name) for plan in plans}
        self._given: dict[TableName, set[str]] = {plan.target.name: set() for plan in plans}
        # By tables outside the run, such as the old copy of one that the source has renamed.
        self._held: set[tuple[str, str]] = set()
        for table in claimed:
            names = table.structure.names
            if table.name in self._given:
                self._given[table.name] = names
            else:
                self._held |= {self._place(table.name, name) for name in names}

    def _place(self, table: TableName, name: str) -> tuple[str, str]:
        return self._dialect.fold(table.schema), self._dialect.fold(name)

    def give(self, plan: TablePlan, name: str) -> str:
        table = plan.target.name
        moved = table.name != plan.source.name.name
        if self._dialect.fold(name) in self._taken or (
            moved and table.name.lower() not in name.lower()
        ):
            name = f"{table.name}_{name}"
        whole, given = f"{plan.name} {name}", self._given[table]
        spare = suffixed(name, whole, self._dialect)
        # A name once given is kept, since the old copy stays in the target when it leaves the ledger.
        if name not in given and (spare in given or self._place(table, name) in self._held):
            name = spare
        return free(name, whole, self._taken, self._dialect)


class _Table:
    def __init__(
        self,
        plan: TablePlan,
        source: Structure,
        dialect: Dialect,
        same_engine: bool,
        snake_case: bool,
        namespace: _Namespace,
    ) -> None:
        self.plan, self._source, self._dialect, self._namespace = plan, source, dialect, namespace
        self._same, self._snake_case, self._left = same_engine, snake_case, list(source.left_behind)
        pairs = list(zip(plan.fit.shaped.columns, plan.target.columns, strict=True))
        replaced = plan.fit.policy.replace
        # Columns whose values arrive as they were, and those that also keep their name and type.
        self.kept = {ours.name: theirs for ours, theirs in pairs if not ours.expression}
        self._steady = set(self.kept) - set(replaced)
        self._alike = {
            ours.name
            for ours, theirs in pairs
            if ours.name in self._steady and same_engine and ours.name == theirs.name
            and _same_type(ours, theirs)
        }  # fmt: skip
        self.indexes = tuple(self._each(Part.INDEX, source.indexes, self._index))

    def with_structure(self, tables: dict[TableName, "_Table"]) -> TablePlan:
        source, plan = self._source, self.plan
        for ours, theirs in zip(plan.fit.shaped.columns, plan.target.columns, strict=True):
            if ours.generated and not theirs.generated:
                self._left.append(f"the expression that generates {ours.name}")
        comments = [c for c in source.comments if c.column is None or c.column in self.kept]
        structure = Structure(
            self.indexes,
            tuple(
                self._each(Part.FOREIGN_KEY, source.foreign_keys, lambda k: self._link(k, tables))
            ),
            tuple(self._each(Part.CHECK, source.checks, self._check)),
            tuple(self._each(Part.DEFAULT, self._of_kept(source.defaults), self._default)),
            tuple(self._each(Part.COUNTER, self._of_kept(source.counters), self._counter)),
            tuple(
                self._each(
                    Part.COMMENT,
                    comments,
                    lambda c: replace(c, column=c.column and self.kept[c.column].name),
                )
            ),
        )
        if plan.target.key and not (self._dialect.builds_keys or self._dialect.declares_keys):
            self._left.append("primary key")
        # A table that the user made is as they want it, so nothing is missed there.
        left = tuple(dict.fromkeys(self._left)) if plan.created else ()
        target = replace(plan.target, structure=replace(structure, left_behind=left))
        return replace(plan, fit=replace(plan.fit, target=target))

    def _each(
        self, part: Part, items: Sequence[Item], convert: Callable[[Item], Item | None]
    ) -> Iterator[Item]:
        """An existing table only has its counters moved on."""
        allowed = part in self._dialect.builder.carries and (
            self.plan.created or part is Part.COUNTER
        )
        for item in items:
            if allowed and (converted := convert(item)):
                yield converted
            elif isinstance(item, Default | Counter):
                self._left.append(f"{part} of {item.column}")
            else:
                self._left.append(
                    "comments" if isinstance(item, Comment) else f"{part} {item.name}"
                )

    def _of_kept(self, items: Sequence[OfColumn]) -> list[OfColumn]:
        return [item for item in items if item.column in self.kept]

    def _names(self, columns: Sequence[str]) -> tuple[str, ...]:
        return tuple(self.kept[column].name for column in columns)

    def _name(self, name: str) -> str:
        return self._namespace.give(self.plan, snake(name) if self._snake_case else name)

    def _index(self, index: Index) -> Index | None:
        involved = mentioned(
            index.native or "", [column.name for column in self.plan.source.columns]
        )
        native = (
            index.native
            if self._same and self._alike.issuperset([*index.columns, *involved])
            else None
        )
        usable = self._steady if index.unique else self.kept.keys()
        if not (native or index.plain) or not set(index.columns) <= usable:
            return None
        columns, descending = self._names(index.columns), self._names(index.descending)
        return replace(
            index,
            name=self._name(index.name),
            columns=columns,
            descending=descending,
            native=native,
        )

    def _link(self, key: ForeignKey, tables: dict[TableName, "_Table"]) -> ForeignKey | None:
        parent = tables.get(TableName(key.parent_schema, key.parent))
        if not parent or parent.plan.fit.shaped.where:
            return None
        if not (
            self._steady.issuperset(key.columns) and parent._steady.issuperset(key.parent_columns)
        ):
            return None
        theirs = parent._names(key.parent_columns)
        unique = [
            parent.plan.target.key,
            *(i.columns for i in parent.indexes if i.unique and i.plain),
        ]
        kinds = [
            [side.kept[n].type.kind for n in names]
            for side, names in ((self, key.columns), (parent, key.parent_columns))
        ]
        if set(theirs) not in map(set, unique) or kinds[0] != kinds[1]:
            return None
        place = parent.plan.target.name
        actions = key.on_delete, key.on_update, key.native if self._same else None
        return ForeignKey(
            self._name(key.name),
            self._names(key.columns),
            place.schema,
            place.name,
            theirs,
            *actions,
        )

    def _check(self, check: Check) -> Check | None:
        if self._same and check.native and self._alike.issuperset(check.columns):
            return replace(check, name=self._name(check.name))
        numbers = {name for name in self._steady if self.kept[name].type.kind in _NUMBERS}
        if not check.comparisons or not numbers.issuperset(c.column for c in check.comparisons):
            return None
        comparisons = tuple(replace(c, column=self.kept[c.column].name) for c in check.comparisons)
        return Check(self._name(check.name), (), None, comparisons)

    def _default(self, default: Default) -> Default | None:
        column, own = self.kept[default.column], self.plan.source.column(default.column)
        if self._same and default.native and _same_type(own, column):
            return Default(column.name, default.native)
        clock, kind = default.clock, own.type.kind
        if clock is Clock.UTC_NOW and kind is Kind.TIMESTAMPTZ:
            clock = Clock.NOW
        if (
            clock is Clock.NOW
            and kind is Kind.TIMESTAMPTZ
            and Clock.NOW not in self._dialect.builder.clocks
        ):
            clock = Clock.UTC_NOW
        suits = (Kind.DATE,) if clock is Clock.TODAY else (Kind.TIMESTAMP, Kind.TIMESTAMPTZ)
        if clock in self._dialect.builder.clocks and kind in suits:
            return Default(column.name, clock=clock)
        patterns = (_CONSTANTS.get(each, "(?!)") for each in (kind, column.type.kind))
        if default.constant is not None and all(
            re.fullmatch(p, default.constant) for p in patterns
        ):
            return Default(column.name, constant=default.constant)
        return None

    def _counter(self, counter: Counter) -> Counter | None:
        column = self.kept[counter.column]
        can_count = self._dialect.builder.can_count(self.plan.target, column.name)
        if column.type.kind not in _NUMBERS or not can_count:
            return None
        ours, theirs = self.plan.source.name, self.plan.target.name
        # A sequence that belongs to its table is named after it, and must be in its schema.
        moved = str(ours) != str(theirs) and counter.owned
        native = counter.native if self._same and not moved else None
        if counter.options and not self._same:
            self._left.append(f"limits of the counter of {counter.column}")
        return replace(
            counter,
            column=column.name,
            native=native,
            options=counter.options if self._same else None,
        )
