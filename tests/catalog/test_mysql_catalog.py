"""Between two servers of one make, the dumps differ only in what the run listed."""

import pytest

from tests.catalog import mysql_options
from tests.catalog.mysql_dumps import client, dump, unlisted
from tests.engines.mariadb import Mariadb, mysql_server_class

LOCKED = ("--locking", "update-lock")


@pytest.fixture
def other_make(shared_servers, newer):
    """A database on MariaDB where `mariadb` is on MySQL, and the other way round."""
    database = Mariadb(shared_servers.get(mysql_server_class(not newer)))
    yield database
    database.close()


def rows(database):
    """Over one connection, with invisible columns too."""
    columns = """
        SELECT table_name, GROUP_CONCAT(
            '`', REPLACE(column_name, '`', '``'), '`' ORDER BY ordinal_position)
        FROM information_schema.columns WHERE table_schema = DATABASE() GROUP BY table_name"""
    tables, found = database.tables(), {}
    with database.connect() as connection, connection.cursor() as cursor:
        cursor.execute("SET time_zone = '+00:00', group_concat_max_len = 100000")
        cursor.execute(columns)
        for table, names in cursor.fetchall():
            if table in tables and table != "a_sequence":
                cursor.execute(f"SELECT {names} FROM `{table}`")
                found[table] = database.counted(cursor.fetchall())
    return found


def parts(database):
    """The names of each table's columns, indexes and constraints."""
    return {table: set(lines) for table, lines in dump(database)[0].items()}


def load(database, samples, name):
    """The application's schema, with a row in each table that takes one of defaults."""
    script = (samples / f"schemas/{name}.mysql.sql").read_bytes()
    client(database, "mysql", script=script)
    inserts = (f"INSERT IGNORE INTO `{table}` () VALUES ()" for table in database.tables())
    database.run("SET sql_mode = '', foreign_key_checks = 0", *inserts)


def test_every_option_is_carried_or_listed(transfer, mariadb, other_mariadb):
    mariadb.run(*mysql_options.statements(mariadb.is_mariadb))
    report = transfer.start(mariadb, other_mariadb.writer(), *LOCKED, "--json", installed=True).json
    assert unlisted(mariadb, other_mariadb, report) == []
    assert rows(other_mariadb) == rows(mariadb)
    listed = [part for table in report["tables"] for part in table["left_behind"] + table["notes"]]
    assert [part for part in listed if "default of" in part or "could not" in part] == []
    # A dump can print two different defaults alike.
    for side in (mariadb, other_mariadb):
        side.run("SET timestamp = 1e9", "INSERT INTO every_column (id) VALUES (2)")
    assert rows(other_mariadb) == rows(mariadb)


def test_every_option_reaches_the_other_make_and_comes_back(
    transfer, mariadb, other_make, other_mariadb, postgres
):
    mariadb.run(*mysql_options.statements(mariadb.is_mariadb))
    transfer.start(mariadb, other_make.writer(), *LOCKED, name="there")
    transfer.start(other_make, other_mariadb.writer(), name="back")
    assert rows(other_mariadb) == rows(other_make) == rows(mariadb)
    texts = "SELECT c20, c21, c22, c23, c24, c29, c31, c44 FROM every_column"
    other_make.run("INSERT INTO every_column (id) VALUES (2)")
    assert other_make.run(texts) == mariadb.run(texts) * 2
    transfer("sync", "there", env={"TRANSFER_TARGET_PASSWORD": "secret"})
    assert rows(other_make) == rows(mariadb)
    mariadb.run("UPDATE every_column SET c22 = 'no NUL'")
    transfer.start(mariadb, postgres, *LOCKED, name="beyond")
    assert postgres.run("SELECT c20, c21, c24 FROM every_column") == [("a?", "😀", b"\0\xffA")]


def test_sakila_is_carried_or_listed(transfer, sakila, mariadb):
    report = transfer.start(sakila, mariadb.writer(), "--json", installed=True).json
    assert unlisted(sakila, mariadb, report) == []


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", ["mediawiki", "zabbix"])
def test_a_real_schema_is_carried_or_listed(transfer, samples, mariadb, other_mariadb, name):
    """Both have enough small tables for several to share a transaction."""
    load(mariadb, samples, name)
    report = transfer.start(mariadb, other_mariadb.writer(), *LOCKED, "--json", installed=True).json
    assert unlisted(mariadb, other_mariadb, report) == []
    assert rows(other_mariadb) == rows(mariadb)
    assert [
        note for table in report["tables"] for note in table["notes"] if "could not" in note
    ] == []


@pytest.mark.newer_only
def test_sakila_reaches_mariadb_and_comes_back(transfer, sakila, other_make, mariadb):
    transfer.start(sakila, other_make, name="there")
    transfer.start(other_make, mariadb, name="back")
    assert rows(mariadb) == rows(sakila)
    assert parts(mariadb) == parts(sakila)


@pytest.mark.newer_only
def test_a_real_schema_reaches_mariadb_and_postgres_and_comes_back(
    transfer, samples, mariadb, other_make, other_mariadb, postgres
):
    load(mariadb, samples, "mediawiki")
    mariadb.run("UPDATE categorylinks SET cl_timestamp = '2020-01-01'")
    transfer.start(mariadb, other_make, *LOCKED, name="there")
    transfer.start(other_make, other_mariadb, name="back")
    transfer.start(mariadb, postgres, *LOCKED, name="beyond")
    assert rows(other_mariadb) == rows(other_make) == rows(mariadb)
    assert parts(other_mariadb) == parts(mariadb)
    counts = [
        {t: found.total() for t, found in side.items()}
        for side in (rows(mariadb), postgres.contents())
    ]
    assert counts[1] == counts[0]
