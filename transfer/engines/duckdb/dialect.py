"""DuckDB's types and DDL, as a target."""

from collections.abc import Iterable

from transfer.arrow import duckdb_types
from transfer.engines.duckdb.ddl import DuckdbBuilder
from transfer.engines.sql.dialect import Dialect, qualified, quote
from transfer.model.tables import Column, Table, TableName
from transfer.model.types import DataType


class DuckdbDialect(Dialect):
    ignores_case = True
    # Its index would have to fit in memory, and adds about 40% to a load.
    builds_keys = False
    has_checksum = True
    checks_generated = True
    builder_class = DuckdbBuilder
    find_schema = Dialect.find_schema + " AND catalog_name = current_database()"

    def __init__(self, catalog: str) -> None:
        self._catalog = quote(catalog)

    def choose(self, wanted: DataType, in_key: bool) -> tuple[str, DataType]:
        declared = duckdb_types.from_model(wanted)
        return declared, duckdb_types.to_model(declared)

    def generation(self, column: Column) -> str | None:
        """It may call the source's macros, or depend on the time zone of whoever reads it."""
        return None

    def differences(self, ours: Table, theirs: Table, same_engine: bool) -> Iterable[str]:
        for old, new in zip(ours.columns, theirs.columns, strict=True):
            if same_engine and not (old.native or old.expression) and old.declared != new.declared:
                yield f"the type {old.declared} of {old.name}"

    def qualified(self, name: TableName) -> str:
        # A schema may share its name with the file, which makes two-part names ambiguous.
        return f"{self._catalog}.{qualified(name)}"

    def create_schema(self, schema: str) -> str:
        return f"CREATE SCHEMA IF NOT EXISTS {self._catalog}.{quote(schema)}"
