"""Which of Change Tracking and CDC follows each table, and what it would take where neither does."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from transfer.engines.contracts.feed import Requirements
from transfer.engines.mssql.capture import cdc, change_tracking
from transfer.engines.mssql.capture.cdc import CapturedTable
from transfer.engines.mssql.capture.change_tracking import TrackedTable
from transfer.engines.mssql.driver.connection import Connection
from transfer.engines.mssql.quoting import quote
from transfer.engines.mssql.snapshot import MssqlSnapshot
from transfer.errors import BadUsage, Failed
from transfer.model.tables import Table

_HAS_CDC = "SELECT is_cdc_enabled FROM sys.databases WHERE name = DB_NAME()"
_TRACKED = """
    SELECT object_id, begin_version, CHANGE_TRACKING_MIN_VALID_VERSION(object_id)
    FROM sys.change_tracking_tables"""
# Any ALTER moves the date. SWITCH is an ALTER of only one of its tables, but moves the storage of both.
_DEFINITIONS = """
    SELECT t.object_id, CONVERT(nvarchar(23), t.modify_date, 121), p.hobt_id
    FROM sys.tables t
    LEFT JOIN sys.partitions p ON p.object_id = t.object_id AND p.index_id < 2
    ORDER BY t.object_id, p.partition_number"""
# A function that reads other tables can still count as deterministic.
_VOLATILE_COLUMNS = """
    SELECT object_id, name FROM sys.computed_columns
    WHERE is_persisted = 0 AND (COLUMNPROPERTY(object_id, name, 'IsDeterministic') = 0
        OR COLUMNPROPERTY(object_id, name, 'UserDataAccess') = 1
        OR COLUMNPROPERTY(object_id, name, 'SystemDataAccess') = 1)"""


class Coverage:
    def __init__(self, snapshot: MssqlSnapshot, connection: Connection) -> None:
        self._snapshot, self._connection = snapshot, connection
        self.version = change_tracking.current_version(connection)
        self._begins: dict[int, int | None] = {
            table: None if lowest is None else (begin or 0)
            for table, begin, lowest in connection.execute(_TRACKED)
        }
        """This has the version at which each table's tracking began, or None if it cannot be read."""
        self._has_cdc = connection.scalar(_HAS_CDC)
        self._instances: dict[int, list[cdc.Instance]] | None = None
        if self._has_cdc:
            with suppress(Failed):
                self._instances = cdc.instances(connection)
        self._volatile_columns: dict[int, str] = dict(connection.execute(_VOLATILE_COLUMNS))
        self._definitions: dict[int, list[object]] = defaultdict(list)
        for table, *facts in connection.execute(_DEFINITIONS):
            self._definitions[table] += facts

    def of(self, table: Table) -> TrackedTable | CapturedTable | None:
        """Change Tracking is preferred to CDC, since it needs no waiting."""
        relation = self._snapshot.relations[table.name]
        if (begin := self._begins.get(relation.id)) is not None:
            return TrackedTable(self._connection, relation, table, begin)
        if found := (self._instances or {}).get(relation.id):
            return CapturedTable(self._snapshot.database, relation, table, found)
        return None

    def why_unlisted(self, table: Table) -> str | None:
        """Say why its rows may change with nothing listed, in words to follow its name."""
        if (method := self.of(table)) is None:
            return "has neither Change Tracking nor CDC that this user can read"
        if column := self._volatile_columns.get(self._snapshot.relations[table.name].id):
            return f'has the computed column "{column}", which can change without a write'
        return method.why_unlisted

    def definition(self, table: Table) -> str:
        number = self._snapshot.relations[table.name].id
        facts = number, self._begins.get(number), self._definitions[number]
        return sha256(repr(facts).encode()).hexdigest()[:16]

    def check_requirements(self, tables: Sequence[Table]) -> Requirements:
        requirements, untracked = Requirements(), []
        notes = requirements.notes
        for table in tables:
            method = self.of(table)
            relation = self._snapshot.relations[table.name]
            if method is None and relation.in_memory:
                notes[table.name] = "is memory-optimized, which Change Tracking does not follow"
            elif method is None and relation.table.key:
                untracked.append(table)
            elif method is None:
                notes[table.name] = "has no primary key and no CDC"
            elif why := self.why_unlisted(table) or method.why_no_keys:
                notes[table.name] = why
            elif isinstance(method, TrackedTable) and method.key_has_spellings:
                notes[table.name] = "has a key of which Change Tracking gives one spelling"
        user = quote(self._snapshot.database.user)
        if untracked:
            names = ", ".join(str(table.name) for table in untracked)
            message = f"Neither Change Tracking nor CDC can be read for {names}."
            requirements.unmet.append(BadUsage(message, "\n".join(self._enabling(untracked, user))))
        uses_cdc = any(isinstance(self.of(table), CapturedTable) for table in tables)
        if uses_cdc and cdc.scans(self._connection) is None:
            message = "This user cannot see how far the CDC capture job has got."
            requirements.unmet.append(BadUsage(message, f"GRANT VIEW DATABASE STATE TO {user};"))
        return requirements

    def _enabling(self, tables: list[Table], user: str) -> list[str]:
        statements = []
        if self.version is None:
            statements.append(
                f"ALTER DATABASE {quote(self._snapshot.database.name)} SET CHANGE_TRACKING = ON"
                " (CHANGE_RETENTION = 7 DAYS, AUTO_CLEANUP = ON);"
            )
        for relation in (self._snapshot.relations[table.name] for table in tables):
            if relation.id not in self._begins:
                statements.append(f"ALTER TABLE {relation.sql} ENABLE CHANGE_TRACKING;")
            statements.append(f"GRANT VIEW CHANGE TRACKING ON {relation.sql} TO {user};")
        if self._has_cdc and self._instances is None:
            statements.append(f"-- Or, if they have CDC:  GRANT SELECT ON SCHEMA::cdc TO {user};")
        return statements
