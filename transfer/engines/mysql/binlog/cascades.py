"""Which tables a foreign key's action can reach. InnoDB does not log the rows that it changes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from transfer.engines.mysql import catalog
from transfer.engines.mysql.client.connection import Connection
from transfer.engines.mysql.client.errors import DENIED, NO_SUCH_TABLE, ServerError
from transfer.engines.mysql.schema import structure
from transfer.model.structure import ForeignKey
from transfer.model.tables import Table, TableName

_NO_ACTION = ("RESTRICT", "NO ACTION")
_Change = tuple[TableName, bool, frozenset[str]]
"""A table, whether rows were deleted from it, and which of its columns were updated."""


class Cascades:
    """The foreign keys with actions that lead to the given tables, from any database."""

    def __init__(
        self,
        connection: Connection,
        tables: Iterable[Table],
        fold: Callable[[TableName], TableName],
    ) -> None:
        self.tables = {fold(table.name): table for table in tables}
        self.hidden: list[TableName] = []
        """Parents that this account may not read, so their own parents are unknown."""
        self.versioned: set[TableName] = set()
        """System-versioned tables, whose deletes are logged as updates."""
        self._children: dict[TableName, list[tuple[TableName, ForeignKey]]] = defaultdict(list)
        self.names = list(self.tables)
        """The given tables and their ancestors. The loop below extends it as it goes."""
        for child in self.names:
            for key in self._keys(connection, child):
                if key.on_delete not in _NO_ACTION or key.on_update not in _NO_ACTION:
                    parent = fold(TableName(key.parent_schema, key.parent))
                    self._children[parent].append((child, key))
                    if parent not in self.names:
                        self.names.append(parent)

    def _keys(self, connection: Connection, name: TableName) -> list[ForeignKey]:
        try:
            definition = connection.show_create(name)
        except ServerError as error:
            if error.code in DENIED:
                self.hidden.append(name)
            elif error.code != NO_SUCH_TABLE:
                raise
            return []
        if "WITH SYSTEM VERSIONING" in definition:
            self.versioned.add(name)
        if name not in self.tables:
            for relation in catalog.relations(connection, name.schema, name.name):
                self.tables[name] = relation.table
        return list(structure.foreign_keys(connection, name, definition))

    def referenced(self, parent: TableName) -> set[str]:
        """The columns whose updates cascade, in lower case."""
        keys = (key for _, key in self._children[parent] if key.on_update not in _NO_ACTION)
        return {column.lower() for key in keys for column in key.parent_columns}

    def reached(self, parent: TableName, deleted: bool, updated: Iterable[str]) -> set[TableName]:
        """The tables that may change when rows of `parent` are deleted, or its columns updated."""
        found, changes = set(), [(parent, deleted, frozenset(updated))]
        for change in changes:
            for effect in self._effects(*change):
                found.add(effect[0])
                if effect not in changes:
                    changes.append(effect)
        return found

    def _effects(
        self, table: TableName, deleted: bool, updated: frozenset[str]
    ) -> Iterator[_Change]:
        for child, key in self._children[table]:
            columns = frozenset(map(str.lower, key.columns))
            if deleted and key.on_delete == "CASCADE":
                yield child, True, frozenset()
            elif deleted and key.on_delete not in _NO_ACTION:
                yield child, False, columns
            is_updated = updated & set(map(str.lower, key.parent_columns))
            if is_updated and key.on_update not in _NO_ACTION:
                yield child, False, columns
