"""A database's settings, and what identifies it."""

from dataclasses import dataclass

from transfer.engines.mssql.driver.connection import Connection
from transfer.errors import Failed

OPENJSON_LEVEL = 130
_OLDEST_VERSION = 13
_AZURE_DATABASE, _AZURE_INSTANCE = 5, 8

# A user who logs in through a group may have no default schema, and its names are then looked up in dbo.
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
    """This is its ID in an availability group, which is the same on each replica."""
    set_read_only: bool
    in_standby: bool
    updateability: str
    edition: int

    @property
    def read_only(self) -> bool:
        return self.updateability == "READ_ONLY"

    @property
    def is_replica(self) -> bool:
        """A replica is written to somewhere else, unlike a database that was just set READ_ONLY."""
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


def describe_database(connection: Connection) -> Database:
    *settings, version = connection.execute(_DATABASE)[0]
    found = Database(*settings)
    # Azure calls itself version 12, whatever it can do.
    in_azure = found.edition in (_AZURE_DATABASE, _AZURE_INSTANCE)
    if int(version.partition(".")[0]) < _OLDEST_VERSION and not in_azure:
        raise Failed(f"The {connection.server.role} is older than SQL Server 2016.")
    return found


def database_identity(
    connection: Connection, known: Database
) -> tuple[str, str | None, str | None]:
    """Return the `identity`, the `database` and the `lineage` of `SourceEvidence`.

    A restore to an earlier point starts a new recovery fork, which not every login may see. Each
    replica of a group has a GUID of its own, but they share the fork until a failover is forced.
    """
    own, fork = f"{known.server}/{known.name}, created {known.created}", ""
    for guid, fork_guid in connection.try_execute(_LINEAGE) or ():
        fork = f", recovery fork {fork_guid}"
        own = f"database {guid}{fork}"
    if not known.group:
        return own, None, None
    return own, f"availability database {known.group}{fork}", fork or own
