"""SQL Server for the tests: the simulator, or the server that TRANSFER_TEST_MSSQL_URL names."""

import os
import re
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest
from sqlalchemy import make_url

from tests.support.databases import Database
from tests.support.servers import MissingServer, PostgresServer, missing

PAIRS = [("mssql", "duckdb"), ("sqlite", "mssql")]
FEED_PAIRS = [("mssql", "duckdb")]

REAL_URL = os.environ.get("TRANSFER_TEST_MSSQL_URL")


def microsofts_driver():
    """The path of the Driver 18 that comes with mssql-python."""
    import mssql_python_odbc

    folder = Path(mssql_python_odbc.get_libs_dir()) / "linux/debian_ubuntu"
    for library in folder.glob("*/lib/libmsodbcsql-18*"):
        return str(library)
    raise MissingServer("mssql-python has no driver for this system")


def literal(value):
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return "N'" + value.replace("'", "''") + "'"
    return f"{value:.17e}" if isinstance(value, float) else str(value)


def _cdc_call(how, table, instance):
    return (
        f"EXEC sys.sp_cdc_{how}_table @source_schema = N'dbo', @source_name = N'{table}',"
        f" @capture_instance = N'{instance or f'dbo_{table}'}'"
    )


class Mssql(Database):
    builds_keys = True
    keeps_update_times = True
    notices_rewrites = False
    uuid_type = "uniqueidentifier"

    def __init__(self, server_url, simulator):
        self.name, self._simulator = f"db_{uuid4().hex[:10]}", simulator
        self._server_url, self._url = server_url, server_url.set(database=self.name)
        self.url = self._url.render_as_string(hide_password=False)
        if simulator:
            self._simulated = simulator.create_database(self.name)
        else:
            self._administer(f"CREATE DATABASE {self.name}")
        self.run("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON")

    @property
    def simulator(self):
        return self._simulator or pytest.skip("needs the simulator's controls")

    @property
    def controls(self):
        return self.simulator.databases[self.name]

    def url_with(self, **options):
        return self._url.update_query_dict(options).render_as_string(hide_password=False)

    def url_denied(self, *permissions, password="secret"):
        """Logs in as someone who has every permission but these."""
        return self.url_of(self.simulator.add_login(password, permissions))

    def url_of(self, login):
        url = self._url.set(username=login.name, password=login.password)
        return url.render_as_string(hide_password=False)

    def obey(self, message):
        """Runs each GRANT and ALTER that a message prints."""
        statements = re.findall(r"\b(?:GRANT|ALTER) [^;\n]+(?=;)", message)
        assert statements, message
        self.run(*statements)

    def connect(self, database=None):
        import pyodbc

        pyodbc.pooling, pyodbc.native_uuid = False, True
        url = self._url
        settings = {"Driver": microsofts_driver(), "Server": f"{url.host},{url.port or 1433}"}
        settings |= {"Database": database or self.name, "UID": url.username}
        settings |= {"PWD": "{" + url.password.replace("}", "}}") + "}"}
        settings |= {k: v for k, v in url.query.items() if k.lower() != "driver"}
        text = ";".join(f"{key}={value}" for key, value in settings.items())
        return closing(pyodbc.connect(text, autocommit=True))

    def _administer(self, *statements):
        with self.connect("master") as connection:
            for statement in statements:
                connection.execute(statement)

    def quote(self, name):
        return "[" + name.replace("]", "]]") + "]"

    def run(self, *statements):
        """In portable SQL, `text` holds any character."""
        portable = r"^CREATE TABLE t \(s text\)$"
        spelled = (
            re.sub(portable, "CREATE TABLE t (s nvarchar(max))", each) for each in statements
        )
        return super().run(*map(self._with_identity, spelled))

    def _with_identity(self, statement):
        """In portable SQL, an INSERT that names no columns fills them all."""
        if not (found := re.fullmatch(r"(?s)INSERT INTO (\w+) (VALUES .*)", statement)):
            return statement
        table, values = found.groups()
        query = f"SELECT name, is_identity FROM sys.columns WHERE object_id = OBJECT_ID('{table}')"
        columns = super().run(f"{query} ORDER BY column_id")
        if not any(is_identity for _, is_identity in columns):
            return statement
        names, switch = ", ".join(self.quote(n) for n, _ in columns), f"SET IDENTITY_INSERT {table}"
        return f"{switch} ON; INSERT INTO {table} ({names}) {values}; {switch} OFF"

    def insert(self, table, rows):
        spelled = [f"({', '.join(map(literal, row))})" for row in rows]
        parts = (", ".join(spelled[start : start + 1000]) for start in range(0, len(rows), 1000))
        self.run(*(f"INSERT INTO {table} VALUES {part}" for part in parts))

    def widen(self, table, column, to):
        self.run(f"ALTER TABLE {table} ALTER COLUMN {column} {to}")

    def track(self, *tables):
        """Turns on Change Tracking."""
        if self.one("SELECT CHANGE_TRACKING_CURRENT_VERSION()") is None:
            self.run(f"ALTER DATABASE {self.name} SET CHANGE_TRACKING = ON")
        for table in tables:
            self.run(f"ALTER TABLE {table} ENABLE CHANGE_TRACKING")

    def enable_feed(self, *tables):
        self.track(*filter(self.key, tables))

    def capture(self, table, instance=None, columns=None):
        """Turns on CDC."""
        if not self.one("SELECT is_cdc_enabled FROM sys.databases WHERE name = DB_NAME()"):
            self.run("EXEC sys.sp_cdc_enable_db")
        listed = f", @captured_column_list = N'{columns}'" if columns else ""
        self.run(f"{_cdc_call('enable', table, instance)}, @role_name = NULL{listed}")

    def uncapture(self, table, instance=None):
        self.run(_cdc_call("disable", table, instance))

    def all_tables(self):
        query = "SELECT name FROM sys.tables WHERE schema_id = 1 AND is_ms_shipped = 0"
        return [name for (name,) in self.run(query)]

    def key(self, table):
        found = self.run(
            "SELECT c.name FROM sys.indexes i"
            " JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id"
            " JOIN sys.columns c ON c.object_id = k.object_id AND c.column_id = k.column_id"
            f" WHERE i.is_primary_key = 1 AND i.object_id = OBJECT_ID('{table}') ORDER BY key_ordinal"
        )
        return [name for (name,) in found]

    def close(self):
        if self._simulator:
            self._simulated.drop()
        else:
            alone = f"ALTER DATABASE {self.name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE"
            self._administer(alone, f"DROP DATABASE {self.name}")


@pytest.fixture(scope="session")
def mssql_server(shared_servers):
    """The server's URL, and its simulator unless it is real."""
    if REAL_URL:
        yield make_url(REAL_URL), None
        return
    from tests.tds.grammar import PARSER
    from tests.tds.server import Simulator

    if not PARSER:
        missing("maxdop, which holds Microsoft's T-SQL parser, is not installed")
    with closing(Simulator(shared_servers.get(PostgresServer, newer=False))) as simulator:
        login = simulator.add_login()
        address = f"{login.name}:{login.password}@127.0.0.1:{simulator.port}"
        yield make_url(f"mssql://{address}/master?Encrypt=no"), simulator


@pytest.fixture
def make_mssql(mssql_server, transfer):
    # A job does not remember its password, and a resume has no URL to take it from.
    for role in ("SOURCE", "TARGET"):
        transfer.environment[f"TRANSFER_{role}_PASSWORD"] = mssql_server[0].password
    yield lambda: Mssql(*mssql_server)
    if (simulator := mssql_server[1]) and (rejected := simulator.grammar.rejected()):
        pytest.fail("Microsoft's parser rejects:\n" + "\n\n".join(rejected), pytrace=False)


@pytest.fixture
def mssql(database):
    return database("mssql")


@pytest.fixture
def other_mssql(database):
    return database("mssql")
