"""What the server says about its tables and about itself."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from transfer.engines.mysql import types
from transfer.engines.mysql.connection import Connection, Rejected, quote
from transfer.model.tables import Column, Size, Table, TableName

_TABLES = """
    SELECT table_name, table_type, engine, create_time, table_rows, data_length
    FROM information_schema.tables WHERE table_schema = ?{only}"""
_COLUMNS = """
    SELECT table_name, column_name, column_type, collation_name, is_nullable,
           is_nullable = 'NO' AND column_default IS NULL AND data_type <> 'enum'
           AND extra NOT LIKE '%auto_increment%' AND extra NOT LIKE '%GENERATED%'
    FROM information_schema.columns WHERE table_schema = ?{only} ORDER BY ordinal_position"""
_KEYS = """
    SELECT table_name, column_name, sub_part FROM information_schema.statistics
    WHERE table_schema = ?{only} AND index_name = 'PRIMARY' ORDER BY seq_in_index"""
# MariaDB's JSON is longtext with a check.
_CHECKS = """
    SELECT table_name, check_clause FROM information_schema.check_constraints
    WHERE constraint_schema = ?{only}"""
_TRIGGERS = """
    SELECT trigger_name FROM information_schema.triggers
    WHERE event_object_schema = ? AND event_object_table = ? AND event_manipulation <> 'UPDATE'
    ORDER BY trigger_name"""
_TRANSACTIONAL = ("InnoDB", "ROCKSDB")


@dataclass(frozen=True)
class Relation:
    table: Table
    is_table: bool
    engine: str | None
    created: object
    ordered: bool
    """Whether the primary key's index holds whole values, and so can give them in order."""
    required: tuple[str, ...]
    """Columns that an INSERT must fill."""
    estimate: Size = field(compare=False)

    @property
    def transactional(self) -> bool:
        return self.engine in _TRANSACTIONAL


def relations(connection: Connection, schema: str, only: str | None = None) -> list[Relation]:
    """Of one database, or only the one with that name."""

    def ask(sql: str) -> dict[str, list[Any]]:
        rows = connection.execute(
            sql.format(only=" AND table_name = ?" if only else ""),
            [schema, only] if only else [schema],
        )
        by_table = defaultdict(list)
        for name, *rest in rows:
            by_table[name].append([v.decode() if isinstance(v, bytes) else v for v in rest])
        return by_table

    if not (tables := ask(_TABLES)):
        return []
    columns, keys = ask(_COLUMNS), ask(_KEYS)
    checks = ask(_CHECKS) if connection.mariadb else {}
    found = []
    for name, [(kind, engine, created, rows, size)] in tables.items():
        described = tuple(_column(row, checks.get(name, [])) for row in columns[name])
        # A system-versioned table's key ends in a hidden column, which current rows all share.
        names = {column.name for column in described}
        key = tuple(part for part, _ in keys[name] if part in names)
        table = Table(TableName(schema, name, schema == connection.database), described, key)
        is_table = kind in ("BASE TABLE", "SYSTEM VERSIONED")
        ordered = bool(key) and not any(prefix for _, prefix in keys[name])
        required = tuple(row[0] for row in columns[name] if row[-1])
        estimate = Size(rows or 0, size or 0)
        found.append(Relation(table, is_table, engine, created, ordered, required, estimate))
    return found


def _column(row: list[Any], checks: list[Any]) -> Column:
    name, spelled, collation, nullable, _ = row
    json = spelled == "longtext" and [f"json_valid({quote(name)})"] in checks
    return types.column(name, spelled, collation, nullable == "YES", json)


def triggers(connection: Connection, name: TableName) -> list[str]:
    """Those that inserting or deleting would fire."""
    return [trigger for (trigger,) in connection.execute(_TRIGGERS, [name.schema, name.name])]


def identity(connection: Connection) -> str:
    """MariaDB keeps no identifier with its data, so there a server is known by where it runs."""
    server = "@@hostname, @@port, @@server_id" if connection.mariadb else "@@server_uuid"
    return "/".join(map(str, connection.execute(f"SELECT {server}, DATABASE()")[0]))


def executed_transactions(connection: Connection) -> str | None:
    """The GTIDs committed so far. A snapshot taken afterwards sees at least these."""
    variable = "@@gtid_binlog_pos" if connection.mariadb else "@@global.gtid_executed"
    return "".join(connection.execute(f"SELECT {variable}")[0][0].split()) or None


def snapshot_position(connection: Connection) -> str | None:
    """Exactly where the open snapshot stands in the binary log, which only some servers can tell."""
    status = dict(connection.execute("SHOW STATUS LIKE 'binlog_snapshot_%'"))
    file, offset = status.get("Binlog_snapshot_file"), status.get("Binlog_snapshot_position")
    if not file:
        return None
    gtid = None
    with suppress(Rejected):
        gtid = connection.execute("SELECT BINLOG_GTID_POS(?, ?)", [file, int(offset or 0)])[0][0]
    return f"{file}:{offset} {gtid or ''}".strip()
