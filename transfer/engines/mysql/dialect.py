"""The SQL that the shared code sends to a MySQL or MariaDB target."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from transfer.engines.dialect import Dialect
from transfer.engines.mysql import altering, sizing, types
from transfer.engines.mysql.builder import MysqlBuilder
from transfer.engines.mysql.connection import Connection, quote
from transfer.model.tables import Column, Table
from transfer.model.types import DataType, Kind


class MysqlDialect(Dialect):
    max_columns = 1017
    max_name_bytes = 64
    # Columns always do, and tables do on Windows and macOS.
    ignores_case = True
    floats_are_ieee = False
    builder_class = MysqlBuilder
    reserved_columns = frozenset({"db_row_id", "db_trx_id", "db_roll_ptr", "fts_doc_id"})
    exact_only_as_text = frozenset(
        {Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ, Kind.INTERVAL, Kind.UUID}
    )
    ledger_name = "VARCHAR(512) CHARACTER SET utf8mb4"
    ledger_document = "LONGTEXT CHARACTER SET utf8mb4"
    read_epoch = Dialect.read_epoch + " LOCK IN SHARE MODE"

    def __init__(self, connection: Connection) -> None:
        self._connection, self._mariadb = connection, connection.mariadb
        self._collation = types.EXACT_COLLATIONS[0 if connection.mariadb else 1]
        self._exact = f" CHARACTER SET utf8mb4 COLLATE {self._collation}"
        # Named locks belong to the whole server, and their names are short.
        database = hashlib.sha256(connection.database.encode()).hexdigest()[:32]
        name, seconds = f"'transfer ledger {database}'", connection.server.options.lock_timeout
        self.lock_ledger = f"SELECT GET_LOCK({name}, {seconds})"
        self.unlock_ledger = f"DO RELEASE_LOCK({name})"
        # What stands in for the types that this server lacks. MariaDB's json is longtext.
        self._instead = {"json": "longtext"} if connection.mariadb else {"inet6": "varchar(45)"}
        if not connection.mariadb or connection.version < (10, 10):
            self._instead |= {"uuid": "char(36)", "inet4": "varchar(15)"}

    def quote(self, name: str) -> str:
        return quote(name)

    def choose(self, wanted: DataType, in_key: bool) -> tuple[str, DataType]:
        return types.from_model(wanted)

    def fit_together(self, columns: Sequence[Column], key: Sequence[str]) -> list[Column]:
        known = [
            sizing.retyped(c, self._instead[c.declared]) if c.declared in self._instead else c
            for c in columns
        ]
        return sizing.fit(known, key)

    def create_table(self, table: Table) -> str:
        columns = ", ".join(self.column(table, column) for column in table.columns)
        return (
            f"CREATE TABLE {self.qualified(table.name)} ({columns}) ENGINE = InnoDB"
            f" ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE {self._collation}"
        )

    def column(self, table: Table, column: Column) -> str:
        # NULL is spelled out, since on some servers a timestamp is NOT NULL by default.
        # MariaDB takes neither word on a generated column.
        null = "NULL" if column.nullable else "NOT NULL"
        rest = column.generated, None if column.generated and self._mariadb else null
        return " ".join(filter(None, (quote(column.name), column.declared, *rest)))

    def add_column(self, table: Table, column: Column) -> list[str] | None:
        spelled = replace(column, declared=altering.collated(column, self._exact))
        return super().add_column(table, spelled)

    def alter_column(self, table: Table, old: Column, new: Column) -> list[str] | None:
        return altering.modify(self._connection, table, old, new, self._exact)

    def add_key(self, table: Table) -> list[str]:
        # Only a table that the user made can have such a column, and no key can be built on it.
        if any(sizing.is_unbounded(table.column(name)) for name in table.key):
            return []
        return super().add_key(table)
