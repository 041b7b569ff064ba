"""A database as plain data, and back, through a plain driver."""

import re
import sqlite3
import subprocess
from contextlib import closing

from tests.support.databases import Sqlite

_DDL = re.compile(r"\s*(CREATE|ALTER) (TABLE|(UNIQUE )?(\w*CLUSTERED )?INDEX) (?!\[?#)")
_MADE_BY_THE_DATABASE = "doubled"


def sqlite_at(path):
    database = Sqlite(path.parent)
    database.path = path
    return database


def _sqlite_schema(database):
    query = "SELECT sql FROM sqlite_master WHERE sql NOTNULL AND name NOT GLOB 'sqlite_*'"
    return [sql for (sql,) in database.run(query)]


def _duckdb_schema(database):
    listings = ("duckdb_sequences()", "duckdb_tables()", "duckdb_indexes()")
    return [sql for each in listings for (sql,) in database.run(f"SELECT sql FROM {each}")]


def _postgres_schema(database):
    command = [database.server.bin / "pg_dump", "--schema-only", "--no-owner", database.url]
    script = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    statements = re.sub(r"(?m)^(--|\\|SET |SELECT pg_catalog.set_config).*", "", script).split(
        ";\n"
    )
    return [sql for sql in statements if sql.strip()]


def _mysql_schema(database):
    return [database.run(f"SHOW CREATE TABLE {name}")[0][1] for name in database.all_tables()]


def _mssql_schema(database):
    """The simulator has no dump tool, but it remembers what it was sent."""
    return [sql for sql in database.controls.log if _DDL.match(sql)]


_SCHEMAS = {
    "sqlite": _sqlite_schema,
    "duckdb": _duckdb_schema,
    "postgres": _postgres_schema,
    "mysql": _mysql_schema,
    "mssql": _mssql_schema,
}


def dump(engine, database):
    schema = [" ".join(sql.split()) for sql in _SCHEMAS[engine](database)]
    computed = any(re.search(rf"{_MADE_BY_THE_DATABASE}[^,]* AS\b", sql) for sql in schema)
    tables = {}
    for table in sorted(database.all_tables()):
        with database.connect() as connection:
            cursor = connection.cursor()
            cursor.execute(f"SELECT * FROM {database.quote(table)}")
            names = [column[0] for column in cursor.description]
            rows = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
        if computed:
            for row in rows:
                row.pop(_MADE_BY_THE_DATABASE, None)
        if rows:
            tables[table] = rows
    return {"schema": schema, "tables": tables}


def restore(engine, database, stored):
    if engine == "sqlite":
        # Python's driver would commit, and so sync the file, after each statement.
        with closing(sqlite3.connect(database.path)) as connection, connection:
            connection.execute("BEGIN")
            _fill(database, connection.cursor(), stored)
        return
    with database.connect() as connection:
        cursor = connection.cursor()
        if engine == "postgres":
            with connection.transaction():
                _fill(database, cursor, stored)
                _take_checksums(cursor)
        else:
            _fill(database, cursor, stored)


def _fill(database, cursor, stored):
    for sql in stored["schema"]:
        cursor.execute(sql)
    for table, rows in stored["tables"].items():
        names = ", ".join(map(database.quote, rows[0]))
        marks = ", ".join([database.mark] * len(rows[0]))
        for row in rows:
            insert = f"INSERT INTO {database.quote(table)} ({names}) VALUES ({marks})"
            cursor.execute(insert, list(row.values()))


def _take_checksums(cursor):
    """PostgreSQL's checksum is the sum of the rows' xmin, which is this transaction's ID."""
    cursor.execute("UPDATE _transfer_chunks SET row_checksum = row_count * txid_current()")
    cursor.execute("UPDATE _transfer_tables SET repaired_checksum = repaired_rows * txid_current()")
