"""Names for indexes and constraints, which some engines keep by table and others by schema."""

from collections.abc import Iterable, Sequence

from transfer.engines.sql.ddl import Part
from transfer.engines.sql.dialect import Dialect
from transfer.model.plan import TablePlan
from transfer.model.tables import Table, TableName
from transfer.planning.naming import free, suffixed


class Namespace:
    def __init__(
        self, plans: Sequence[TablePlan], claimed: Iterable[Table], dialect: Dialect
    ) -> None:
        self._dialect, tables = dialect, [plan.target.name for plan in plans]
        self._anywhere = {dialect.fold(table.name) for table in tables}
        self._in_scope: set[tuple[str, ...]] = {self._place(t, t.name) for t in tables}
        self._given: dict[TableName, set[tuple[Part, str]]] = {table: set() for table in tables}
        self._holders = {
            self._place(holder, name): holder for holder, name in dialect.names_in_use()
        }
        for table in claimed:
            if table.name in self._given:
                self._given[table.name] = _parts(table)
            else:
                # Such as the old copy of a table that the source has renamed.
                for part, name in _parts(table):
                    if part not in dialect.named_per_table:
                        self._holders[self._place(table.name, name)] = table.name

    def holder(self, table: TableName, name: str) -> TableName | None:
        """What has the name in the table's schema: another table, or the object of that name."""
        holder = self._holders.get(self._place(table, name))
        return None if holder == table else holder

    def give(self, plan: TablePlan, part: Part, name: str) -> str:
        """The source's own name if it is free. One that the job has already given is kept."""
        table, given = plan.target.name, self._given[plan.target.name]
        per_table = part in self._dialect.named_per_table
        chosen = self._unique(plan, part, name)

        def scoped(name: str) -> tuple[str, ...]:
            return (
                (*self._place(table, name), table.name) if per_table else self._place(table, name)
            )

        settled = (part, chosen) in given and (part, name) not in given
        reserved = part is Part.INDEX and name.lower() in self._dialect.reserved_indexes
        if (
            not (settled or reserved or self._is_held(table, part, name))
            and (per_table or not _outlives_its_table(plan, name))
            and scoped(name) not in self._in_scope
            and free(name, name, set(), self._dialect) == name
        ):
            chosen = name
        self._anywhere.add(self._dialect.fold(chosen))
        self._in_scope.add(scoped(chosen))
        return chosen

    def _unique(self, plan: TablePlan, part: Part, name: str) -> str:
        """A name that nothing else in the job has, in any table or schema."""
        table = plan.target.name
        if (
            self._dialect.fold(name) in self._anywhere
            or _outlives_its_table(plan, name)
            or (part is Part.INDEX and name.lower() in self._dialect.reserved_indexes)
        ):
            name = f"{table.name}_{name}"
        whole, given = f"{plan.name} {name}", self._given[table]
        spare = suffixed(name, whole, self._dialect)
        if self._is_held(table, part, name) or (
            (part, spare) in given and (part, name) not in given
        ):
            name = spare
        return free(name, whole, self._anywhere, self._dialect)

    def _is_held(self, table: TableName, part: Part, name: str) -> bool:
        """A table of the run gives up any name of the job's that its source has given up."""
        holder = self.holder(table, name)
        if not holder or part in self._dialect.named_per_table:
            return False
        return (part, name) not in self._given.get(holder, ())

    def _place(self, table: TableName, name: str) -> tuple[str, str]:
        return self._dialect.fold(table.schema), self._dialect.fold(name)


def _outlives_its_table(plan: TablePlan, name: str) -> bool:
    """A table that is mapped to another name may stand beside a copy that has the source's."""
    table = plan.target.name.name
    return table != plan.source.name.name and table.lower() not in name.lower()


def _parts(table: Table) -> set[tuple[Part, str]]:
    structure = table.structure
    return {
        *((Part.INDEX, index.name) for index in (*structure.indexes, structure.key) if index),
        *((Part.FOREIGN_KEY, key.name) for key in structure.foreign_keys),
        *((Part.CHECK, check.name) for check in structure.checks),
    }
