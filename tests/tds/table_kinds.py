"""Memory-optimized and graph tables."""

from tests.tds import constraints
from tests.tds.commands import command
from tests.tds.errors import SqlError
from tests.tds.schema_commands import TABLE

GRAPH_SUFFIX = "_0123456789ABCDEF0123456789ABCDEF"
_INTERNAL = {
    "NODE": ("graph_id", "$node_id"),
    "EDGE": (
        *("graph_id", "$edge_id", "from_obj_id", "from_id", "$from_id"),
        *("to_obj_id", "to_id", "$to_id"),
    ),
}


@command(rf"CREATE TABLE {TABLE} \((.+)\) WITH \(MEMORY_OPTIMIZED = ON\)")
def _create_in_memory(session, name, columns):
    session.run(f"CREATE TABLE {name} ({columns.replace(' NONCLUSTERED', '')})", {}, in_rpc=False)
    which = f"object_id = {session.table_named(name).id}"
    session.define(None, [f"UPDATE sys.objects SET is_memory_optimized = true WHERE {which}"])


def check_access(session, table, hints):
    if not table.in_memory:
        if "SNAPSHOT" in hints:
            raise SqlError(367, "The hint 'snapshot' is valid only with memory optimized tables.")
    elif session.snapshot:
        raise SqlError(41332, "Memory optimized tables cannot be accessed under SNAPSHOT.")
    elif hints - {"SNAPSHOT", "NOLOCK"}:
        raise SqlError(10794, "The table option is not supported with memory optimized tables.")
    elif session.depth and "SNAPSHOT" not in hints:
        raise SqlError(41368, "READ COMMITTED is supported only for autocommit transactions.")


@command(rf"CREATE TABLE {TABLE} \((.+)\) AS (NODE|EDGE)")
def _create_graph(session, name, columns, kind):
    """The server's own columns come first. Only those that begin with $ can be selected."""
    own = _INTERNAL[kind]
    listed = (f"[{c}{GRAPH_SUFFIX}] {'nvarchar(1000)' if c[0] == '$' else 'bigint'}" for c in own)
    session.run(f"CREATE TABLE {name} ({', '.join(listed)}, {columns})", {}, in_rpc=False)
    table = session.table_named(name)
    hidden = f"object_id = {table.id} AND column_id <= {len(own)} AND name !~ '^[$]'"
    shown = f"""'{{"type":"{kind.lower()}","id":' || nextval('sys.hobts') || '}}'"""
    index = f"GRAPH_UNIQUE_INDEX{GRAPH_SUFFIX}", f"graph_id{GRAPH_SUFFIX}"
    statements = [
        f"ALTER TABLE {table.sql} ALTER c1 SET DEFAULT nextval('sys.hobts')",
        f"ALTER TABLE {table.sql} ALTER c2 SET DEFAULT {shown}",
        *constraints.index(session, table, *index, True),
        f"UPDATE sys.columns SET is_hidden = true WHERE {hidden}",
    ]
    session.define(None, statements)
