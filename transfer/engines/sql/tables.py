"""Making and emptying tables, for every target whose dialect can say how."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from transfer.engines.sql.dialect import Dialect
from transfer.model.tables import Table, TableName


class SqlTables(ABC):
    dialect: Dialect

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]: ...

    def create(self, table: Table) -> None:
        schema = table.name.schema
        if not table.name.in_default_schema and not self.execute(
            self.dialect.find_schema, [schema]
        ):
            self.execute(self.dialect.create_schema(schema))
        self.execute(self.dialect.create_table(table))

    def clear(self, drop: Sequence[TableName], empty: Sequence[str]) -> None:
        for name in drop:
            self.execute(f"DROP TABLE {self.dialect.qualified(name)}")
        for statement in self.dialect.empty(empty) if empty else ():
            self.execute(statement)
