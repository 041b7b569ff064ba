"""The server leaves out tables and rows, and masks values, without a word. These checks notice."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from transfer.engines.contracts.source import Choose
from transfer.engines.mssql import catalog
from transfer.engines.mssql.database import (
    Database,
    describe_database,
)
from transfer.engines.mssql.driver.connection import Connection
from transfer.engines.mssql.quoting import quote
from transfer.engines.mssql.relations import Relation, find_relation
from transfer.engines.mssql.schema import dependencies
from transfer.engines.mssql.schema.dependencies import ColumnUse, Reference, SchemaObject
from transfer.engines.sql import hidden_tables
from transfer.errors import BadUsage, Failed, Hidden, SnapshotLost, in_table

# Every user sees every schema. The others here are the server's own.
_SCHEMAS = """
    SELECT name FROM sys.schemas
    WHERE (schema_id = 1 OR (schema_id > 4 AND schema_id < 16384)) AND name <> 'cdc' ORDER BY name"""
_FILTERED = """
    SELECT f.target_object_id, p.name
    FROM sys.security_predicates f JOIN sys.security_policies p ON p.object_id = f.object_id
    WHERE p.is_enabled = 1 AND f.predicate_type = 0"""
# NULL before SQL Server 2022, which has UNMASK only for a whole database.
_UNMASKED = "SELECT HAS_PERMS_BY_NAME(?, 'OBJECT', 'UNMASK', ?, 'COLUMN')"
_COUNT_ATTEMPTS = 5


class Access:
    """What one view's login is shown."""

    def __init__(self, connection: Connection, database: Database, choose: Choose) -> None:
        self._connection, self._database, self._choose = connection, database, choose
        self._user = quote(database.user)
        self._sees_definitions = catalog.may(connection, "VIEW DEFINITION")
        self.policies: dict[int, str] = dict(connection.execute(_FILTERED))
        """The security policy that filters a table's rows, by object ID."""
        self._counted: set[int] = set()

        names = catalog.table_names(connection, database)
        self._visible = [*names, *catalog.view_names(connection, database)]
        try:
            self.chosen = choose(self._visible)
        except BadUsage as error:
            if not self._restricted_schemas:
                raise
            grants = f"This user cannot see every table. To let it:\n{self._grants(self._restricted_schemas)}"
            remedy = "\n".join(filter(None, [error.remedy, grants]))
            raise BadUsage.wrapping(error, remedy=remedy) from None

    @cached_property
    def _restricted_schemas(self) -> list[str]:
        """Those in which a table is listed only if the user has a permission on that very table."""
        if self._sees_definitions:
            return []

        def has(permission: str, schema: str) -> bool:
            query = f"SELECT HAS_PERMS_BY_NAME(?, 'SCHEMA', '{permission}')"
            return bool(self._connection.execute(query, [quote(schema)])[0][0])

        schemas = [name for (name,) in self._connection.execute(_SCHEMAS)]
        return [s for s in schemas if not (has("SELECT", s) or has("VIEW DEFINITION", s))]

    def _grants(self, schemas: Sequence[str]) -> str:
        return "\n".join(f"GRANT SELECT ON SCHEMA::{quote(s)} TO {self._user};" for s in schemas)

    @cached_property
    def _missed_schemas(self) -> list[str]:
        """Those of which the job would take a table that the user cannot see, if there is one."""
        default = self._database.default_schema
        return [
            schema
            for schema in self._restricted_schemas
            if hidden_tables.would_choose(self._choose, self._visible, schema, schema == default)
        ]

    def check_tables(self) -> None:
        if schemas := self._missed_schemas:
            raise Hidden(
                f"This user cannot see every table in {', '.join(schemas)},"
                " so the job could miss some.",
                f"{self._grants(schemas)}\n"
                "Or have the job select only what this user sees, by name or as --table 'SCHEMA.*'.",
            )

    def check_columns(self, relation: Relation) -> None:
        name = relation.table.name
        for column in relation.encrypted:
            raise Failed(
                f'Column "{column}" of {name} is Always Encrypted.',
                "Leave the table out with --exclude.",
            )
        for column in relation.masked:
            [(unmasked,)] = self._connection.execute(_UNMASKED, [relation.sql, column])
            if not (catalog.may(self._connection, "UNMASK") if unmasked is None else unmasked):
                raise Hidden(
                    f'Column "{column}" of {name} is masked for this user.',
                    f"GRANT UNMASK TO {self._user};",
                )

    def check_rows(self, relation: Relation) -> None:
        """A policy binds even the owner, unless its own function lets the login through."""
        policy, name = self.policies.get(relation.id), relation.table.name
        if relation.id in self._counted:
            return
        if not relation.is_table:
            with in_table(str(name)):
                self._check_dependencies(
                    Reference(None, name.schema, name.name), ColumnUse(), "", set()
                )
            self._counted.add(relation.id)
            return
        if self._sees_definitions and not policy:
            return
        grant = f"GRANT VIEW DEFINITION TO {self._user};"
        way_on = (
            "Use a login that the policy lets see every row, turn the policy off for the copy,"
            " or leave the table out with --exclude."
        )
        if relation.in_memory:
            # sys.partitions does not count its rows.
            which = f"The security policy {policy}" if policy else "An unseen security policy"
            way_on = "Turn the policy off for the copy, or leave the table out with --exclude."
            raise Hidden(f"{which} may hide rows of {name}.", way_on if policy else grant)

        for _ in range(_COUNT_ATTEMPTS):
            shown, fewest, most = self._count(relation)
            if shown >= most:
                self._counted.add(relation.id)
                return
        counts = f"This user sees {shown:,} of the {most:,} rows that the server counts in {name}"
        if not policy:
            raise Hidden(f"{counts}, and cannot see whether a security policy hides some.", grant)
        if shown >= fewest:
            raise SnapshotLost(
                f"{name} changes too fast to show that the security policy {policy} hides no rows.",
                "Try again at a quieter time, or use:  --locking update-lock",
            )
        raise Hidden(
            f"The security policy {policy} hides rows of {name}. {counts}.",
            f"{way_on}\nIf the server's count is stale:  DBCC UPDATEUSAGE (0) WITH COUNT_ROWS",
        )

    def _check_dependencies(
        self, reference: Reference, use: ColumnUse, beside: str, path: set[tuple[str, int]]
    ) -> None:
        """A view shows the masks and the policies of whatever it reads. `path` leads to this."""
        here = self._database.name
        if reference.database and reference.database != here:
            server = self._connection.server.of_database(reference.database)
            with closing(Connection(server)) as connection:
                there = Access(connection, describe_database(connection), lambda _: [])
                there._check_dependencies(reference._replace(database=None), use, "dbo", path)
            return
        if not self._sees_definitions:
            raise Hidden(
                f"This user cannot see whether masks or security policies in {here} alter the view.",
                f"In {here}:  GRANT VIEW DEFINITION TO {self._user};",
            )
        found = dependencies.find(self._connection, reference, beside)
        if not found or (here, found.id) in path:
            return
        if found.kind == "U":
            self._check_table(found, use)
            return
        if policy := self.policies.get(found.id):
            raise Hidden(
                f"The security policy {policy} may hide rows of {found.name}.",
                "Turn the policy off for the copy, or leave the view out.",
            )
        for inner, used in dependencies.references(self._connection, found).items():
            self._check_dependencies(inner, used, found.name.schema, {*path, (here, found.id)})

    def _check_table(self, found: SchemaObject, use: ColumnUse) -> None:
        if not (table := find_relation(self._connection, found.name)):
            return
        # A column that is computed from a masked one is masked too.
        any_column = use.unknown or use.columns & table.generated
        masked = tuple(column for column in table.masked if any_column or column in use.columns)
        self.check_columns(replace(table, masked=masked, encrypted=()))
        self.check_rows(table)

    def _count(self, relation: Relation) -> tuple[int, int, int]:
        """The rows shown, then the lower and the higher of the server's counts before and after."""
        before = catalog.size(self._connection, relation).rows
        # The server's count takes in rows that have not committed, so this one must too.
        query = f"SELECT COUNT_BIG(*) FROM {relation.sql} WITH (NOLOCK)"
        [(shown,)] = self._connection.execute(query)
        after = catalog.size(self._connection, relation).rows
        return shown, min(before, after), max(before, after)
