"""What the system views say about a database and its tables."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from transfer.engines.mssql import types
from transfer.engines.mssql.driver.connection import Connection
from transfer.engines.mssql.quoting import quote
from transfer.engines.mssql.schema import expressions
from transfer.errors import Failed
from transfer.model.tables import Column, Size, Table, TableName

OPENJSON_LEVEL = 130
_OLDEST_VERSION = 13
_AZURE_DATABASE, _AZURE_INSTANCE = 5, 8

# The member of a group may have no default schema, and its names are then looked up in dbo.
# tempdb is made anew at each start, and unlike the server's start time any login may see it.
_DATABASE = """
    SELECT d.name, ISNULL(SCHEMA_NAME(), N'dbo'), USER_NAME(), SUSER_SNAME(), d.collation_name,
           d.snapshot_isolation_state, d.compatibility_level,
           CONVERT(nvarchar(128), SERVERPROPERTY('ServerName')),
           CONVERT(nvarchar(23), d.create_date, 121),
           (SELECT CONVERT(nvarchar(23), t.create_date, 121)
            FROM sys.databases t WHERE t.name = 'tempdb'),
           CONVERT(nvarchar(36), d.group_database_id), d.is_read_only, d.is_in_standby,
           CONVERT(nvarchar(128), DATABASEPROPERTYEX(DB_NAME(), 'Updateability')),
           CONVERT(int, SERVERPROPERTY('EngineEdition')),
           CONVERT(nvarchar(128), SERVERPROPERTY('ProductVersion'))
    FROM sys.databases d WHERE d.name = DB_NAME()"""
_LINEAGE = """
    SELECT CONVERT(nvarchar(36), database_guid), CONVERT(nvarchar(36), recovery_fork_guid)
    FROM sys.database_recovery_status WHERE database_id = DB_ID()"""
_TABLES = """
    SELECT s.name, t.name FROM sys.tables t JOIN sys.schemas s ON s.schema_id = t.schema_id
    WHERE t.is_ms_shipped = 0 AND t.is_external = 0"""
_STORAGE = """
    SELECT s.name, t.name, p.hobt_id
    FROM sys.tables t JOIN sys.schemas s ON s.schema_id = t.schema_id
    JOIN sys.partitions p ON p.object_id = t.object_id AND p.index_id < 2"""
_WHEREABOUTS = """
    SELECT o.id, p.hobt_id FROM (VALUES (OBJECT_ID(?))) AS o (id)
    LEFT JOIN sys.partitions p ON p.object_id = o.id AND p.index_id < 2"""
_DIMENSIONS = "SELECT name, vector_dimensions FROM sys.columns WHERE object_id = ?"
_VIEWS = """
    SELECT s.name, v.name FROM sys.views v JOIN sys.schemas s ON s.schema_id = v.schema_id
    WHERE v.is_ms_shipped = 0"""
_COMPUTED = """
    SELECT name, definition, is_persisted FROM sys.computed_columns
    WHERE object_id = ? AND COLUMNPROPERTY(object_id, name, 'IsDeterministic') = 1"""
_COLUMNS = """
    SELECT o.object_id, o.type, c.name, TYPE_NAME(c.system_type_id), TYPE_NAME(c.user_type_id),
           c.max_length, c.precision, c.scale, c.collation_name, c.is_nullable, c.is_identity,
           c.is_computed, c.generated_always_type, c.is_masked, c.encryption_type,
           c.default_object_id, k.key_ordinal, c.is_ansi_padded, c.is_hidden, t.is_memory_optimized
    FROM sys.objects o
    LEFT JOIN sys.tables t ON t.object_id = o.object_id
    LEFT JOIN sys.columns c ON c.object_id = o.object_id AND c.is_column_set = 0
    LEFT JOIN sys.indexes i ON i.object_id = o.object_id AND i.is_primary_key = 1
    LEFT JOIN sys.index_columns k
        ON k.object_id = o.object_id AND k.index_id = i.index_id AND k.column_id = c.column_id
    WHERE o.object_id = OBJECT_ID(?) ORDER BY c.column_id"""
# 240 stands for every assembly type.
_RESULT = """
    SELECT name, TYPE_NAME(system_type_id), max_length, precision, scale, collation_name
    FROM sys.dm_exec_describe_first_result_set(?, NULL, 0)
    WHERE system_type_id <> 240"""
_SIZE = """
    SELECT (SELECT SUM(p.rows) FROM sys.partitions p WHERE p.object_id = ? AND p.index_id < 2),
           (SELECT SUM(a.used_pages)
            FROM sys.partitions p JOIN sys.allocation_units a ON a.container_id = p.partition_id
            WHERE p.object_id = ? AND p.index_id < 2)"""
_UPDATES = """
    SELECT object_id, CONVERT(nvarchar(23), MAX(last_user_update), 121)
    FROM sys.dm_db_index_usage_stats WHERE database_id = DB_ID() GROUP BY object_id"""
_TRIGGERS = "SELECT name FROM sys.triggers WHERE parent_id = ? AND is_disabled = 0 ORDER BY name"
_FOREIGN_KEYS = """
    SELECT k.name, s.name, t.name FROM sys.foreign_keys k
    JOIN sys.tables t ON t.object_id = k.parent_object_id
    JOIN sys.schemas s ON s.schema_id = t.schema_id
    WHERE k.is_disabled = 0 AND ? IN (k.parent_object_id, k.referenced_object_id) ORDER BY k.name"""
_WRITERS = """
    SELECT session_id FROM sys.dm_exec_sessions
    WHERE SUBSTRING(context_info, 1, 32) = {tag} AND session_id <> @@SPID"""
_OWN_NAMES = ("hierarchyid", "geography", "geometry", "json", "vector")
# By name, because SQL Server 2016 has no graph_type to ask for.
_GRAPH_INTERNAL = r"(graph|from|to)(_obj)?_id_[0-9A-F]{32}"
_GRAPH_ID = r"\$(node|edge|from|to)_id_[0-9A-F]{32}"


def qualified(name: TableName) -> str:
    return f"{quote(name.schema)}.{quote(name.name)}"


@dataclass(frozen=True)
class Database:
    name: str
    default_schema: str
    user: str
    login: str
    collation: str
    snapshot_state: int
    compatibility: int
    server: str
    created: str
    started: str | None
    group: str | None
    """Its ID in an availability group, which is the same on each replica."""
    set_read_only: bool
    in_standby: bool
    updateability: str
    edition: int

    @property
    def read_only(self) -> bool:
        return self.updateability == "READ_ONLY"

    @property
    def is_replica(self) -> bool:
        """It is written to somewhere else, unlike a database that was just set READ_ONLY."""
        return self.read_only and bool(self.group or self.in_standby or not self.set_read_only)

    @property
    def is_azure_database(self) -> bool:
        return self.edition == _AZURE_DATABASE

    @property
    def allows_snapshots(self) -> bool:
        return self.snapshot_state == 1

    @property
    def has_json(self) -> bool:
        return self.compatibility >= OPENJSON_LEVEL

    @property
    def database_id(self) -> str:
        return f"{self.server}/{self.name}/{self.created}/{self.started}"


class Identity(NamedTuple):
    """The fields of `SourceEvidence` that say which database this is."""

    identity: str
    database: str | None
    lineage: str | None


@dataclass(frozen=True)
class Relation:
    id: int
    is_table: bool
    table: Table
    identity: str | None
    generated: frozenset[str]
    """Columns whose values the server works out."""
    required: tuple[str, ...]
    masked: tuple[str, ...]
    encrypted: tuple[str, ...]
    trimmed: frozenset[str]
    """Columns that drop trailing spaces or zeros, having been made under ANSI_PADDING OFF."""
    internal: frozenset[str]
    """A graph table's columns that no query may name. They are not among the table's."""
    in_memory: bool

    @property
    def sql(self) -> str:
        return qualified(self.table.name)

    def type_of(self, column: str) -> types.SqlType:
        return types.parse(self.table.column(column).declared)


class _ColumnRow(NamedTuple):
    object_id: int
    object_type: str
    name: str
    system_type: str | None
    user_type: str | None
    size: int
    digits: int
    scale: int
    collation: str | None
    nullable: bool
    identity: bool
    computed: bool
    generated_always: int
    masked: bool
    encryption: int | None
    default: int
    key_position: int | None
    padded: bool
    hidden: bool
    in_memory: bool | None

    @property
    def column(self) -> Column:
        own = self.user_type if self.user_type in _OWN_NAMES else None
        base = own or self.system_type or "clr"
        sql = types.from_catalog(base, self.size, self.digits, self.scale, self.collation)
        native = (sql.varying if self.trimmed else sql).native
        return Column(self.name, types.to_model(sql), str(sql), bool(self.nullable), native)

    @property
    def trimmed(self) -> bool:
        if self.padded or self.computed or self.size < 0 or self.user_type in _OWN_NAMES:
            return False
        is_fixed = self.system_type in ("char", "binary")
        return bool(self.nullable) if is_fixed else self.system_type in ("varchar", "varbinary")

    @property
    def internal(self) -> bool:
        return bool(self.hidden and re.fullmatch(_GRAPH_INTERNAL, self.name))

    @property
    def generated(self) -> bool:
        return bool(self.computed or self.generated_always or self.system_type == "timestamp")

    @property
    def required(self) -> bool:
        return not (self.nullable or self.default or self.identity or self.generated)


def database(connection: Connection) -> Database:
    *facts, version = connection.execute(_DATABASE)[0]
    found = Database(*facts)
    # Azure calls itself version 12, whatever it can do.
    in_azure = found.edition in (_AZURE_DATABASE, _AZURE_INSTANCE)
    if int(version.partition(".")[0]) < _OLDEST_VERSION and not in_azure:
        raise Failed(f"The {connection.server.role} is older than SQL Server 2016.")
    return found


def identity(connection: Connection, known: Database) -> Identity:
    """Changes when the database is restored to an earlier point, where the server will say.

    Each replica of a group has a GUID of its own. They share the fork until a failover is forced.
    """
    own, fork = f"{known.server}/{known.name}, created {known.created}", ""
    with suppress(Failed):
        for guid, fork_guid in connection.execute(_LINEAGE):
            fork = f", recovery fork {fork_guid}"
            own = f"database {guid}{fork}"
    if not known.group:
        return Identity(own, None, None)
    return Identity(own, f"availability database {known.group}{fork}", fork or own)


def table_names(connection: Connection, known: Database) -> list[TableName]:
    rows = connection.execute(_TABLES)
    return [TableName(schema, name, schema == known.default_schema) for schema, name in rows]


def in_memory_tables(connection: Connection) -> set[TableName]:
    rows = connection.execute(f"{_TABLES} AND t.is_memory_optimized = 1")
    return {TableName(schema, name) for schema, name in rows}


def storage(connection: Connection) -> dict[TableName, set[int]]:
    """The IDs of each table's partitions, which SWITCH takes with the rows."""
    found: dict[TableName, set[int]] = defaultdict(set)
    for schema, name, partition in connection.execute(_STORAGE):
        found[TableName(schema, name)].add(partition)
    return dict(found)


def whereabouts(connection: Connection, name: TableName) -> tuple[int | None, set[int]]:
    """The object ID that a name stands for, and its `storage`."""
    rows = connection.execute(_WHEREABOUTS, [qualified(name)])
    return rows[0][0], {partition for _, partition in rows}


def view_names(connection: Connection, known: Database) -> list[TableName]:
    rows = connection.execute(_VIEWS)
    return [TableName(schema, name, schema == known.default_schema, True) for schema, name in rows]


def relation(connection: Connection, name: TableName) -> Relation | None:
    found = [_ColumnRow(*row) for row in connection.execute(_COLUMNS, [qualified(name)])]
    if not found:
        return None
    if found[0].object_type.strip() == "V":
        found = _as_returned(connection, name, found)
    internal = [row for row in found if row.name is not None and row.internal]
    rows = [row for row in found if row.name is not None and not row.internal]
    key = sorted((row.key_position, row.name) for row in rows if row.key_position)
    if any(row.key_position for row in internal):
        key = []
    table = Table(name, tuple(row.column for row in rows), tuple(part for _, part in key))
    is_table = found[0].object_type.strip() == "U"
    if not is_table:
        # What the catalog says of a view's columns dates from when the view was made.
        table = replace(table, columns=tuple(replace(c, nullable=True) for c in table.columns))
    elif any(row.computed for row in rows):
        table = _with_expressions(connection, found[0].object_id, table)
    if vectors := {row.name: row.size for row in rows if row.user_type == "vector"}:
        table = _with_dimensions(connection, found[0].object_id, table, vectors)
    return Relation(
        id=found[0].object_id,
        is_table=is_table,
        table=table,
        identity=next((row.name for row in rows if row.identity), None),
        generated=frozenset(row.name for row in rows if row.generated),
        required=tuple(row.name for row in rows if row.required),
        masked=tuple(row.name for row in rows if row.masked),
        encrypted=tuple(row.name for row in rows if row.encryption),
        trimmed=frozenset(row.name for row in rows if row.trimmed),
        internal=frozenset(row.name for row in internal),
        in_memory=bool(found[0].in_memory),
    )


def _as_returned(
    connection: Connection, view: TableName, listed: list[_ColumnRow]
) -> list[_ColumnRow]:
    """The catalog keeps a view's old types when a table beneath it is altered."""
    rows = {row.name: row for row in listed}
    query = f"SELECT * FROM {qualified(view)}"
    for name, kind, size, digits, scale, collation in connection.execute(_RESULT, [query]):
        if name in rows and rows[name].user_type not in _OWN_NAMES:
            rows[name] = rows[name]._replace(
                system_type=kind, size=size, digits=digits, scale=scale, collation=collation
            )
    return list(rows.values())


def _with_dimensions(
    connection: Connection, object_id: int, table: Table, sizes: dict[str, int]
) -> Table:
    """`sizes` has each vector's bytes, of which eight are a header."""
    columns = {column.name: column for column in table.columns}
    for name, count in connection.execute(_DIMENSIONS, [object_id]):
        if name in sizes:
            arguments = (count, 16) if sizes[name] == 8 + 2 * count else (count,)
            columns[name] = replace(columns[name], native=types.SqlType("vector", arguments).bare)
    return replace(table, columns=tuple(columns.values()))


def _with_expressions(connection: Connection, object_id: int, table: Table) -> Table:
    """Only those that another database would compute alike. The rest pass for plain columns."""
    columns = {column.name: column for column in table.columns}
    for name, sql, persisted in connection.execute(_COMPUTED, [object_id]):
        if not sql or name in table.key or not expressions.stands_alone(sql):
            continue
        if re.fullmatch(_GRAPH_ID, name):
            continue
        if expressions.keeps_type(sql, column := columns[name], table.columns):
            stored = " PERSISTED" + " NOT NULL" * (not column.nullable) if persisted else ""
            columns[name] = replace(column, generated=f"AS {sql}{stored}")
    return replace(table, columns=tuple(columns.values()))


def size(connection: Connection, table: Relation) -> Size:
    rows, pages = connection.execute(_SIZE, [table.id, table.id])[0]
    return Size(int(rows or 0), int(pages or 0) * 8192)


def last_updates(connection: Connection) -> dict[int, str | None] | None:
    """By object ID. None if the login may not see them."""
    with suppress(Failed):
        return dict(connection.execute(_UPDATES))
    return None


def may(connection: Connection, permission: str, table: Relation | None = None) -> bool:
    """On the table, or else on the database."""
    on = "?, 'OBJECT'" if table else "QUOTENAME(DB_NAME()), 'DATABASE'"
    query = f"SELECT HAS_PERMS_BY_NAME({on}, '{permission}')"
    return bool(connection.execute(query, [table.sql] if table else [])[0][0])


def triggers(connection: Connection, table: Relation) -> list[str]:
    """Those that are enabled."""
    return [name for (name,) in connection.execute(_TRIGGERS, [table.id])]


def foreign_keys(connection: Connection, table: Relation) -> list[tuple[str, TableName]]:
    """Those from or to it that are enabled, each with the table that has it."""
    rows = connection.execute(_FOREIGN_KEYS, [table.id])
    return [(name, TableName(schema, child)) for name, schema, child in rows]


def sessions_tagged(connection: Connection, tag: str) -> list[int]:
    """`tag` is a binary literal of 32 bytes."""
    return [number for (number,) in connection.execute(_WRITERS.format(tag=tag))]
