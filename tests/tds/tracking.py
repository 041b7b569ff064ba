"""Change Tracking: a side table of keys for each table, and net changes read from it."""

from tests.tds import catalog
from tests.tds.datatypes import BIGINT, Type, sort_key
from tests.tds.errors import SqlError


def is_tracked(session, table):
    query = f"SELECT FROM sys.change_tracking_tables WHERE object_id = {table.id}"
    return bool(session.postgres.execute(query).rowcount)


def _key(session, table):
    numbers = session.postgres.execute(
        "SELECT column_id FROM sys.index_columns JOIN sys.indexes USING (object_id, index_id)"
        f" WHERE is_primary_key AND object_id = {table.id} ORDER BY key_ordinal"
    )
    return [next(c for c in table.columns if c.id == number) for (number,) in numbers]


def recording(name, table, columns, body):
    """Statements that make the table `name`, and run `body` for each row written to `table`."""
    return [
        f"CREATE TABLE {name} AS SELECT 0::bigint AS xid, 0::bigint AS step, '' AS op,"
        f" {', '.join(c.stored for c in columns)} FROM {table.sql} LIMIT 0",
        # So that widening the table's column leaves room here too.
        *(
            f"ALTER TABLE {name} ALTER {c.stored} TYPE bigint"
            for c in columns
            if c.type.name in ("smallint", "int")
        ),
        f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS"
        f" $$ BEGIN {body} RETURN NULL; END $$",
        f"CREATE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {table.sql}"
        f" FOR EACH ROW EXECUTE FUNCTION {name}()",
    ]


def image(row, columns):
    return ", ".join(f"{row}.{column.stored}" for column in columns)


def note(name, tracked, operation, values):
    facts = f"sys.writing({tracked}), nextval('sys.steps'), '{operation}', {values}"
    return f"INSERT INTO {name} VALUES ({facts});"


class ChangeTracking:
    def __init__(self, database):
        self._database = database
        # Microsoft does not say which way these go, so tests play them both ways.
        self.lists_first_spelling = False
        """Of keys that are equal, the earliest changed and not the latest."""
        self.reinsert_is_update = True
        self.truncate_takes_a_version = False
        self.counts_anew = False
        """Whether turning it off and on again takes the version back to 0."""

    def switching(self, session, on):
        if not on and session.postgres.execute("SELECT FROM sys.change_tracking_tables").rowcount:
            raise SqlError(22115, "Change tracking is enabled for one or more tables.")
        if on:
            return ["UPDATE sys.tracking SET is_on = true"]
        kept = "0" if self.counts_anew else "sys.version()"
        return [
            f"UPDATE sys.tracking SET is_on = false, first_version = {kept}",
            "UPDATE sys.commits SET version = NULL, cleaned = true",
        ]

    def enabling(self, session, table):
        if not session.postgres.execute("SELECT is_on FROM sys.tracking").fetchone()[0]:
            raise SqlError(1718, "Change tracking must be enabled on the database first.")
        if not (key := _key(session, table)):
            raise SqlError(4997, f"Change tracking requires a primary key on '{table.name}'.")
        name, old, new = f"tracked{table.id}", image("OLD", key), image("NEW", key)
        body = (
            f"IF ROW({old})::text = ROW({new})::text THEN {note(name, True, 'U', new)} ELSE"
            f" IF TG_OP <> 'INSERT' THEN {note(name, True, 'D', old)} END IF;"
            f" IF TG_OP <> 'DELETE' THEN {note(name, True, 'I', new)} END IF; END IF;"
        )
        versions = f"{table.id}, sys.version(), sys.version()"
        listing = f"INSERT INTO sys.change_tracking_tables VALUES ({versions})"
        return [listing, *recording(name, table, key, body)]

    def disabling(self, table):
        return [
            f"DROP FUNCTION tracked{table.id} CASCADE",
            f"DROP TABLE tracked{table.id}",
            f"DELETE FROM sys.change_tracking_tables WHERE object_id = {table.id}",
        ]

    def truncated(self, session, table):
        """As if tracking had just been enabled."""
        if not is_tracked(session, table):
            return []
        bump = "UPDATE sys.tracking SET first_version = sys.version() + 1"
        return [
            *[bump] * self.truncate_takes_a_version,
            f"DELETE FROM tracked{table.id}",
            "UPDATE sys.change_tracking_tables SET begin_version = sys.version(),"
            f" min_valid_version = sys.version() WHERE object_id = {table.id}",
        ]

    def clean_up(self):
        """As if the retention period had passed for every change so far."""
        with self._database.storage() as postgres:
            raising = "UPDATE sys.change_tracking_tables SET min_valid_version = sys.version()"
            for (table,) in postgres.execute(f"{raising} RETURNING object_id").fetchall():
                postgres.execute(f"DELETE FROM tracked{table}")
            postgres.execute("UPDATE sys.commits SET cleaned = true")

    def changes(self, session, table, since):
        """A version that has expired gives what is left, and no error."""
        if not is_tracked(session, table):
            raise SqlError(22105, f"Change tracking is not enabled on table '{table.name}'.")
        key = _key(session, table)
        spelling = "first_value" if self.lists_first_spelling else "last_value"
        reinserted = "false" if self.reinsert_is_update else "bool_or(op = 'I') OVER w"
        operation = (
            "CASE WHEN last_value(op) OVER w = 'D' THEN 'D'"
            f" WHEN first_value(op) OVER w = 'I' OR {reinserted} THEN 'I' ELSE 'U' END"
        )
        equal = ", ".join(sort_key(column.value("")) for column in key)
        keys = ", ".join(f"{spelling}({c.stored}) OVER w AS {c.stored}" for c in key)
        query = (
            f"SELECT DISTINCT ON ({equal}) max(version) OVER w AS version, {operation} AS net, {keys}"
            f" FROM tracked{table.id} JOIN sys.commits USING (xid) WHERE version > {since}"
            f" WINDOW w AS (PARTITION BY {equal} ORDER BY version, step"
            " ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
        )
        own = [
            catalog.Column("SYS_CHANGE_VERSION", "version", BIGINT),
            catalog.Column("SYS_CHANGE_OPERATION", "net", Type("nchar", 1)),
        ]
        return catalog.Table(f"({query})", [*own, *key])
