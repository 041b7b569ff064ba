"""Making and emptying tables, for every target whose dialect can say how."""

from abc import ABC
from collections.abc import Sequence

from transfer.engines.contracts.target import Session
from transfer.model.tables import Table, TableName


class SqlTables(Session, ABC):
    def create(self, table: Table) -> None:
        schema = table.name.schema
        if not (table.name.in_default_schema or self.execute(self.dialect.find_schema, [schema])):
            self.execute(self.dialect.create_schema(schema))
        self.execute(self.dialect.create_table(table))

    def clear(self, drop: Sequence[TableName], empty: Sequence[str]) -> None:
        for name in drop:
            self.execute(f"DROP TABLE {self.dialect.qualified(name)}")
        for statement in self.dialect.empty(empty) if empty else ():
            self.execute(statement)
