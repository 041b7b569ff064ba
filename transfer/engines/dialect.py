"""The SQL that differs between targets. The defaults are the standard's."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property

from transfer.engines.builder import Builder
from transfer.model.tables import Column, Table, TableName
from transfer.model.types import DataType, Kind


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def qualified(name: TableName) -> str:
    return f"{quote(name.schema)}.{quote(name.name)}"


class Dialect(ABC):
    max_name_bytes = 1024
    max_columns = 10_000
    ignores_case = False
    reserved_columns: frozenset[str] = frozenset()
    has_schemas = True
    text_holds_nul = True
    floats_are_ieee = True
    """Whether a float column keeps NaN and minus zero. Where not, dates lack infinity too."""
    builds_keys = True
    declares_keys = False
    """For a target that takes a primary key only when its table is made."""
    rolls_back_ddl = False
    builder_class = Builder
    has_checksum = False
    """Whether `Session.tally` notices a row that something else has rewritten."""
    exact_only_as_text: frozenset[Kind] = frozenset()
    """Kinds of which this engine holds more values than Arrow does."""

    find_schema = "SELECT 1 FROM information_schema.schemata WHERE schema_name = ?"
    ledger_name = "VARCHAR(512)"
    ledger_document = "TEXT"
    read_epoch = "SELECT epoch FROM _transfer_runs WHERE run = ?"
    """Must take a shared lock on the row, wherever two processes can write at once."""
    lock_ledger: str | None = None
    """Makes other runners wait to create the ledger or claim tables until this one commits."""

    @abstractmethod
    def choose(self, wanted: DataType, in_key: bool) -> tuple[str, DataType]:
        """The type that holds all such values, else text: spelled as `Session.inspect` does."""

    @cached_property
    def builder(self) -> Builder:
        return self.builder_class(self)

    def definition(self, table: Table) -> list[str]:
        """All that makes the table, for `plan` to show."""
        return [self.create_table(table)]

    def fit_together(self, columns: Sequence[Column], key: Sequence[str]) -> list[Column]:
        """A new table's columns, retyped where together they would outgrow a row or a key."""
        return list(columns)

    def quote(self, name: str) -> str:
        return quote(name)

    def qualified(self, name: TableName) -> str:
        return f"{self.quote(name.schema)}.{self.quote(name.name)}"

    def fold(self, name: str) -> str:
        """Equal for two names that the target cannot tell apart."""
        return name.lower() if self.ignores_case else name

    def names(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def create_schema(self, schema: str) -> str:
        return f"CREATE SCHEMA IF NOT EXISTS {self.quote(schema)}"

    def create_table(self, table: Table) -> str:
        columns = ", ".join(self.column(table, column) for column in table.columns)
        return f"CREATE TABLE {self.qualified(table.name)} ({columns})"

    def column(self, table: Table, column: Column) -> str:
        parts = (
            self.quote(column.name),
            column.declared,
            column.generated,
            "NOT NULL" * (not column.nullable),
        )
        return " ".join(filter(None, parts))

    def add_column(self, table: Table, column: Column) -> list[str] | None:
        """None where the target cannot."""
        return [f"ALTER TABLE {self.qualified(table.name)} ADD {self.column(table, column)}"]

    def alter_column(self, table: Table, old: Column, new: Column) -> list[str] | None:
        """To a wider type, or to allow or forbid NULL. None where the target cannot."""
        alter = f"ALTER TABLE {self.qualified(table.name)} ALTER COLUMN {self.quote(old.name)}"
        statements = []
        if old.declared != new.declared:
            cast = f"CAST({self.quote(old.name)} AS {new.declared})"
            statements.append(f"{alter} SET DATA TYPE {new.declared} USING {cast}")
        if old.nullable != new.nullable:
            statements.append(f"{alter} {'DROP' if new.nullable else 'SET'} NOT NULL")
        return statements

    def empty(self, relations: Sequence[str]) -> list[str]:
        return [f"DELETE FROM {relation}" for relation in relations]

    def add_key(self, table: Table) -> list[str]:
        return [
            f"ALTER TABLE {self.qualified(table.name)} ADD PRIMARY KEY ({self.names(table.key)})"
        ]
