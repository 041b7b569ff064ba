"""SQLite and PostgreSQL through unixODBC and Debian's drivers."""

import pyodbc
import pytest

from tests.support.databases import Postgres, Sqlite
from tests.support.servers import missing

PAIRS = [("odbc_sqlite", "duckdb"), ("odbc_postgres", "sqlite")]


def driver(name):
    if name not in pyodbc.drivers():
        missing(f"the ODBC driver {name} is not installed; scripts/test installs it")
    return f"odbc:///?odbc_connect=Driver={name}"


class OdbcSqlite(Sqlite):
    staged = True

    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"{driver('SQLite3')};Database={self.path}"


class OdbcPostgres(Postgres):
    staged = True

    def __init__(self, server):
        super().__init__(server)
        place = f"Server=127.0.0.1;Port={server.port};Database={self.name}"
        self.url = f"{driver('PostgreSQL Unicode')};{place};Uid=postgres"


@pytest.fixture
def make_odbc_sqlite(tmp_path):
    return lambda: OdbcSqlite(tmp_path)


@pytest.fixture
def make_odbc_postgres(postgres_server):
    return lambda: OdbcPostgres(postgres_server)
