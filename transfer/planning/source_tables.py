"""The source's tables as one snapshot describes them."""

from dataclasses import replace

from transfer.engines.contracts.source import ReflectsConstraints, Snapshot
from transfer.model.structure import Structure
from transfer.model.tables import Size, Table, TableName
from transfer.model.types import Kind
from transfer.planning.new_objects import NewObjects


class SourceTables:
    def __init__(self, snapshot: Snapshot, new_objects: NewObjects, same_engine: bool) -> None:
        self.snapshot, self.new_objects, self._same_engine = snapshot, new_objects, same_engine
        self._structures: dict[TableName, Structure] = {}

    @property
    def names(self) -> list[TableName]:
        return [table.name for table in self.snapshot.evidence.tables]

    def describe(self, name: TableName) -> tuple[Table, Size]:
        table, size = self.snapshot.describe(name)
        structure = self.structure(name)
        table = self.new_objects.with_skipped_columns(table)
        return table if self._same_engine else _with_keyed_text(table, structure), size

    def structure(self, name: TableName) -> Structure:
        if not isinstance(self.snapshot, ReflectsConstraints):
            return Structure()
        if name not in self._structures:
            self._structures[name] = self.snapshot.structure(name)
        return self._structures[name]


def _with_keyed_text(table: Table, structure: Structure) -> Table:
    """Mark the text columns of unique and foreign keys, which need a type that can be indexed."""
    texts = {column.name for column in table.columns if column.type.kind is Kind.TEXT}
    keys = [index.columns for index in structure.indexes if index.unique and index.plain]
    keyed = texts & set().union(*keys, *(key.columns for key in structure.foreign_keys))
    columns = tuple(replace(c, keyed=True) if c.name in keyed else c for c in table.columns)
    return replace(table, columns=columns)
