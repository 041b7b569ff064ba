"""Whether the login can read every row of the chosen tables."""

from transfer.engines.postgres.catalog import Relation
from transfer.engines.postgres.driver.connection import Connection
from transfer.engines.sql.dialect import qualified, quote
from transfer.errors import Failed
from transfer.model.plan import Locking

_ACCESS = """
    SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'SELECT'),
           has_table_privilege(oid, 'UPDATE, DELETE, TRUNCATE'), row_security_active(oid),
           EXISTS (SELECT FROM pg_partition_tree(oid) JOIN pg_class p ON p.oid = relid
                   WHERE p.relkind = 'f'),
           pg_is_in_recovery() AND (relpersistence = 'u' OR EXISTS (
               SELECT FROM pg_partition_tree(oid) JOIN pg_class p ON p.oid = relid
               WHERE p.relpersistence = 'u')),
           current_user
    FROM unnest(?::oid[]) WITH ORDINALITY w (oid, position) JOIN pg_class USING (oid)
    ORDER BY position"""


def check_access(connection: Connection, relations: list[Relation], locking: Locking) -> None:
    problems: list[str] = []
    remedies: list[str] = []
    rows = connection.execute(_ACCESS, [[relation.oid for relation in relations]])
    for relation, row in zip(relations, rows, strict=True):
        readable, lockable, filtered, foreign, unlogged, user = row
        name, schema, role = relation.table.name, quote(relation.table.name.schema), quote(user)
        if not readable:
            problems.append(f"{user} may not read {name}")
            remedies.append(f"GRANT USAGE ON SCHEMA {schema} TO {role};")
            remedies.append(f"GRANT SELECT ON {qualified(name)} TO {role};")
            remedies.append(f"GRANT SELECT ON ALL SEQUENCES IN SCHEMA {schema} TO {role};")
        elif locking is Locking.UPDATE_LOCK and not lockable:
            problems.append(f"{user} may not lock {name} against writers")
            remedies.append(f"GRANT UPDATE ON {qualified(name)} TO {role};")
        if filtered:
            problems.append(f"row-level security on {name} would hide rows from {user}")
            remedies.append(f"ALTER ROLE {role} BYPASSRLS;")
        if foreign:
            problems.append(f"{name} has a foreign partition, which no snapshot covers")
        if unlogged:
            problems.append(f"{name} is unlogged, so only the primary has its rows")
    if problems:
        statements = "".join(f"\n  {remedy}" for remedy in dict.fromkeys(remedies))
        ending = f", or run:{statements}" if remedies else "."
        remedy = f"Leave such tables out with --exclude{ending}"
        raise Failed(f"In the source, {'; '.join(problems)}.", remedy)
