"""Which tables a foreign key's action can reach. InnoDB logs none of the rows that it changes."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from transfer.engines.mysql import catalog
from transfer.engines.mysql.client.connection import DENIED, NO_SUCH_TABLE, Connection, ServerError
from transfer.engines.mysql.schema import structure
from transfer.model.structure import ForeignKey
from transfer.model.tables import Table, TableName

_NO_ACTION = ("RESTRICT", "NO ACTION")


class Cascades:
    """The given tables' acting foreign keys, and their parents' in turn, in any database."""

    def __init__(
        self,
        connection: Connection,
        tables: Iterable[Table],
        fold: Callable[[TableName], TableName],
    ) -> None:
        self.tables = {fold(table.name): table for table in tables}
        self.hidden: list[TableName] = []
        """Parents that this account may not read, so that their own parents are unknown."""
        self.versioned: set[TableName] = set()
        """A delete from one of these is logged as an update."""
        self._children: dict[TableName, list[tuple[TableName, ForeignKey]]] = defaultdict(list)
        pending = list(self.tables)
        for child in pending:
            for key in self._keys(connection, child):
                if key.on_delete not in _NO_ACTION or key.on_update not in _NO_ACTION:
                    parent = fold(TableName(key.parent_schema, key.parent))
                    self._children[parent].append((child, key))
                    pending += [parent] * (parent not in pending)
        self.names = pending

    def _keys(self, connection: Connection, name: TableName) -> list[ForeignKey]:
        try:
            definition = connection.show_create(name)
        except ServerError as error:
            if error.code not in (*DENIED, NO_SUCH_TABLE):
                raise
            self.hidden += [name] * (error.code in DENIED)
            return []
        if "WITH SYSTEM VERSIONING" in definition:
            self.versioned.add(name)
        if name not in self.tables:
            for relation in catalog.relations(connection, name.schema, name.name):
                self.tables[name] = relation.table
        return list(structure.foreign_keys(connection, name, definition))

    def referenced(self, parent: TableName) -> set[str]:
        """The columns of which a change is passed on, in lower case."""
        keys = (key for _, key in self._children[parent] if key.on_update not in _NO_ACTION)
        return {column.lower() for key in keys for column in key.parent_columns}

    def reached(self, parent: TableName, deleted: bool, updated: Iterable[str]) -> set[TableName]:
        found, pending = set(), [(parent, deleted, frozenset(updated))]
        for table, gone, changed in pending:
            for child, key in self._children[table]:
                own = frozenset(map(str.lower, key.columns))
                effects = []
                if gone and key.on_delete not in _NO_ACTION:
                    cascades = key.on_delete == "CASCADE"
                    effects.append((child, cascades, frozenset() if cascades else own))
                if key.on_update not in _NO_ACTION and changed & set(
                    map(str.lower, key.parent_columns)
                ):
                    effects.append((child, False, own))
                found |= {child for child, _, _ in effects}
                pending += [effect for effect in effects if effect not in pending]
        return found

    def descendants(self, parent: TableName) -> set[TableName]:
        return self.reached(parent, True, self.referenced(parent))
