"""Finding a table. A user's is stored as t<object ID>, with its columns as c<column ID>."""

from dataclasses import dataclass

from tests.tds import datatypes
from tests.tds.datatypes import BIGINT, BIT, INT, Type, Value, constant, quoted
from tests.tds.errors import SqlError

ASSEMBLY_TYPE = 240
TYPE_IDS = {name: number for number, name in enumerate(datatypes.PRECEDENCE)}
_NAME = Type("nvarchar", 128)
_TIME, _GUID = Type("datetime"), Type("uniqueidentifier")
_OF_POSTGRES = {"integer": INT, "bigint": BIGINT, "boolean": BIT, "text": _NAME}
_OF_POSTGRES |= {"character varying": datatypes.NVARCHAR}
_VARIANTS = ("value", "last_value", "increment_value")


@dataclass(frozen=True)
class Column:
    name: str
    stored: str
    type: Type
    nullable: bool = True
    identity: bool = False
    computed: bool = False

    @property
    def id(self):
        return int(self.stored[1:])

    def value(self, alias):
        sql = f"{alias}.{self.stored}" if alias else self.stored
        if self.type.name in datatypes.STRINGS:
            sql = f'(sys.str({sql}) COLLATE "default")'
        return Value(f"{sql}::int" if self.type == BIT else sql, self.type)


@dataclass(frozen=True)
class Table:
    sql: str
    columns: list
    id: int | None = None
    schema: str = "sys"
    name: str = ""

    def column(self, name):
        return next((c for c in self.columns if c.name.lower() == name.lower()), None)

    def must_have(self, name):
        if column := self.column(name):
            return column
        raise SqlError(207, f"Invalid column name '{name}'.")


def find(session, node):
    """The user's table that a node names, or None."""
    schema = node.db or "dbo"
    rows = session.postgres.execute(
        "SELECT object_id, column_id, c.name, user_type_id, max_length, precision, scale,"
        " collation_name, is_nullable, is_identity, is_computed"
        " FROM sys.objects o JOIN sys.schemas s USING (schema_id) JOIN sys.columns c USING (object_id)"
        f" WHERE lower(s.name) = lower({quoted(schema)}) AND lower(o.name) = lower({quoted(node.name)})"
        " ORDER BY column_id"
    ).fetchall()
    columns = [
        Column(name, f"c{number}", _type(*facts), nullable, identity, computed)
        for _, number, name, *facts, nullable, identity, computed in rows
    ]
    return Table(f"t{rows[0][0]}", columns, rows[0][0], schema, node.name) if rows else None


def _type(number, length, digits, scale, collation):
    name = datatypes.PRECEDENCE[number]
    if name.endswith(("char", "binary", "timestamp")) and length > 0:
        digits = length // 2 if name[0] == "n" else length
    return Type(name, digits or None, scale, collation)


def resolve(session, node):
    if node.db.lower() == "sys":
        table = _live_view(session, node.name) or session.server.system_views.get(node.name)
    else:
        table = find(session, node)
    if table is None:
        raise SqlError(208, f"Invalid object name '{node.name}'.")
    return table


def stored_views(postgres):
    views = {}
    for view, column, type in postgres.execute(
        "SELECT table_name::text, column_name::text, data_type::text"
        " FROM information_schema.columns WHERE table_schema = 'sys' ORDER BY ordinal_position"
    ):
        views.setdefault(view, Table(f"sys.{view}", [])).columns.append(
            Column(
                column,
                f'"{column}"',
                Type("sql_variant") if column in _VARIANTS else _OF_POSTGRES[type],
            )
        )
    return views


def _live_view(session, name):
    """The views of what a server keeps in memory."""
    server, database = session.server, session.database
    match name:
        case "databases":
            types = {"name": _NAME, "create_date": _TIME, "collation_name": _NAME}
            types |= {"snapshot_isolation_state": INT, "compatibility_level": INT}
            settings = [datatypes.DEFAULT_COLLATION, int(database.snapshots), database.level]
            rows = [[database.name, database.created], ["tempdb", server.started]]
            return _listed(types, [row + settings for row in rows])
        case "database_recovery_status":
            types = {"database_id": INT, "database_guid": _GUID, "recovery_fork_guid": _GUID}
            visible = session.may("VIEW ANY DATABASE")
            return _listed(types, [[database.id, database.guid, database.fork]] * visible)
        case "dm_db_index_usage_stats":
            if not session.may("VIEW SERVER STATE"):
                raise SqlError(300, "VIEW SERVER STATE permission was denied on object 'server'.")
            types = {"database_id": INT, "object_id": INT, "last_user_update": _TIME}
            return _listed(types, [[database.id, *each] for each in list(database.updates.items())])
        case "dm_exec_sessions":
            seen = list(server.sessions.values()) if session.may("VIEW SERVER STATE") else [session]
            types = {"session_id": INT, "context_info": Type("varbinary", 128)}
            return _listed(types, [[each.spid, each.context_info] for each in seen])
    return None


def _listed(types, rows):
    def spelled(row):
        pairs = zip(row, types.items(), strict=True)
        return "SELECT " + ", ".join(f"{constant(v, t).sql} AS {name}" for v, (name, t) in pairs)

    selects = [spelled([None] * len(types)) + " WHERE false", *map(spelled, rows)]
    columns = [Column(name, name, type) for name, type in types.items()]
    return Table(f"({' UNION ALL '.join(selects)})", columns)
