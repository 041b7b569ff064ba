"""After a copy from or to SQL Server, an application can run on the target."""

import re
from datetime import date, datetime

import psycopg
import pyodbc
import pytest

from tests.support.command import KILLED


def comment(text, table, column=None):
    on = f"@level0type = N'SCHEMA', @level0name = N'dbo', @level1type = N'TABLE', @level1name = N'{table}'"
    on += f", @level2type = N'COLUMN', @level2name = N'{column}'" if column else ""
    return f"EXEC sys.sp_addextendedproperty @name = N'MS_Description', @value = N'{text}', {on}"


# Expressions are spelled as the catalog keeps them.
APPLICATION = [
    """CREATE TABLE parent (
        id int IDENTITY(10, 5) PRIMARY KEY, code nvarchar(9) NOT NULL, n int, tag varchar(9),
        active bit NOT NULL DEFAULT 1, mood nvarchar(9) DEFAULT N'it''s ok',
        at datetime DEFAULT getdate(), day date DEFAULT getdate(), twice AS (n * 2) PERSISTED)""",
    "CREATE TABLE child (id bigint IDENTITY(-1, -1) PRIMARY KEY, parent int, n int)",
    "ALTER TABLE parent ADD CONSTRAINT one_code UNIQUE (code)",
    "ALTER TABLE parent ADD CONSTRAINT small CHECK ([n]>(0) AND [n]<(10))",
    "ALTER TABLE parent ADD CONSTRAINT named CHECK ([code]<>N'?')",
    "CREATE UNIQUE INDEX one_tag ON parent (tag) WHERE ([tag] IS NOT NULL)",
    "CREATE UNIQUE INDEX one_active ON parent (n) WHERE ([active]=(0))",
    "CREATE INDEX by_parent ON child (parent DESC, id) INCLUDE (n)",
    "ALTER TABLE child ADD CONSTRAINT whose FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE",
    comment("It''s 100%?", "parent"),
    comment("Whose", "child", "parent"),
    "CREATE TRIGGER audit ON child AFTER INSERT AS SELECT 1",
    "CREATE VIEW codes AS SELECT code FROM parent",
    "CREATE PROCEDURE tidy AS SELECT 1",
    "INSERT INTO parent (code, n) VALUES ('a', 1), ('b', 2), ('c', 3)",
    "DELETE FROM parent WHERE code = 'c'",
    "INSERT INTO child (parent) VALUES (10), (15)",
]
CATALOG = [
    "SELECT i.name, is_unique, is_unique_constraint, filter_definition, column_id, key_ordinal,"
    " is_descending_key, is_included_column FROM sys.indexes i JOIN sys.index_columns k"
    " ON k.object_id = i.object_id AND k.index_id = i.index_id WHERE is_primary_key = 0",
    "SELECT name, delete_referential_action, is_not_trusted, is_disabled FROM sys.foreign_keys",
    "SELECT name, definition FROM sys.check_constraints",
    "SELECT definition FROM sys.default_constraints",
    "SELECT name, definition, is_persisted FROM sys.computed_columns",
    "SELECT name, CONVERT(int, increment_value) FROM sys.identity_columns",
    "SELECT minor_id, CONVERT(nvarchar(max), value) FROM sys.extended_properties",
]


def schema_of(database):
    return [database.counted(database.run(query)) for query in CATALOG]


def left_behind(report):
    return {table["name"]: table["left_behind"] for table in report["tables"]}


def declined(report):
    notes = [note for table in report["tables"] for note in table["notes"]]
    return sorted(re.findall(r"could not be given its (.+?) \(", "\n".join(notes)))


@pytest.fixture
def application(mssql):
    mssql.run(*APPLICATION)
    return mssql


def test_an_application_moves_to_postgres(transfer, application, postgres):
    report = transfer.start(application, postgres, "--json").json
    assert report["left_behind"] == ["routine tidy", "view codes"]
    assert {name: sorted(left) for name, left in left_behind(report).items()} == {
        "child": ["trigger audit"],
        "parent": ["check named", "index one_active", "the expression that generates twice"],
    }
    insert = "INSERT INTO parent (code) VALUES ('d') RETURNING id, active, mood, at, day"
    [(*constants, at, day)] = postgres.run(insert)
    assert (constants, type(at), type(day)) == ([25, True, "it's ok"], datetime, date)
    assert postgres.one("INSERT INTO child (parent) VALUES (25) RETURNING id") == -3
    for wrong in ("code = 'a'", "n = 10", "tag = 'same'"):
        with pytest.raises(psycopg.IntegrityError):
            postgres.run(f"UPDATE parent SET {wrong}")
    postgres.run("DELETE FROM parent WHERE id > 10")
    assert postgres.run("SELECT parent FROM child") == [(10,)]
    assert "(parent DESC, id)" in postgres.one("SELECT pg_get_indexdef('by_parent'::regclass)")
    comments = "SELECT obj_description('parent'::regclass), col_description('child'::regclass, 2)"
    assert postgres.run(comments) == [("It's 100%?", "Whose")]


def test_full_text_indexes_and_other_properties_are_listed(transfer, mssql, duck):
    mssql.run("CREATE TABLE t (n int)")
    number = mssql.one("SELECT OBJECT_ID('t')")
    with mssql.controls.storage() as catalog:
        catalog.execute(f"INSERT INTO sys.fulltext_indexes VALUES ({number})")
        catalog.execute(f"INSERT INTO sys.extended_properties VALUES ({number}, 0, 'Owner', 'x')")
    report = transfer.start(mssql, duck, "--json").json
    assert sorted(left_behind(report)["t"]) == ["extended property Owner", "full-text index"]


@pytest.mark.parametrize("step", [6, 21])
def test_the_whole_schema_reaches_another_server_however_finalize_is_cut(
    transfer, application, other_mssql, step
):
    transfer.start(application, other_mssql, fail=f"finalize:{step}", expect=KILLED)
    report = transfer("resume", "job", "--json").json
    assert left_behind(report) == {"child": ["trigger audit"], "parent": []}
    assert schema_of(other_mssql) == schema_of(application)
    assert other_mssql.contents() == application.contents()
    other_mssql.run("INSERT INTO parent (code, n) VALUES ('d', 4)")
    assert other_mssql.run("SELECT id, twice FROM parent WHERE code = 'd'") == [(25, 8)]


def test_the_jobs_own_foreign_keys_stop_neither_a_sync_nor_a_new_start(
    transfer, application, other_mssql
):
    transfer.start(application, other_mssql)
    application.run("UPDATE parent SET n = 7 WHERE id = 10")
    for command in (("sync", "job"), ("start", "job", "--clear-target")):
        transfer(*command)
        assert other_mssql.contents() == application.contents()
        assert schema_of(other_mssql) == schema_of(application)


def test_an_application_moves_from_postgres(transfer, postgres, mssql):
    postgres.run(
        r"""
        CREATE TABLE parent (
            id serial PRIMARY KEY, other serial, badge int UNIQUE, note text DEFAULT '名',
            active boolean NOT NULL DEFAULT true, at timestamptz DEFAULT now(),
            day date DEFAULT current_date, n int CHECK (n > 0), boss int REFERENCES parent ON DELETE CASCADE);
        CREATE TABLE "a]'?" (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE RESTRICT);
        CREATE INDEX by_note ON parent (note);
        COMMENT ON COLUMN "a]'?".parent IS E'It''s; 100%?\\\n';
        INSERT INTO parent (badge) VALUES (1), (NULL), (NULL), (4);
        DELETE FROM parent WHERE id = 4;
        INSERT INTO "a]'?" VALUES (1, 1)"""
    )
    assert declined(transfer.start(postgres, mssql, "--json").json) == [
        "counter of other",
        "foreign key parent_boss_fkey",
        "index by_note",
    ]
    mssql.run("INSERT INTO parent (other) VALUES (0)")
    query = "SELECT id, note, active FROM parent WHERE other = 0 AND at IS NOT NULL AND day > '2020-01-01'"
    assert mssql.run(query) == [(5, "名", True)]
    for wrong in ("UPDATE parent SET badge = 1", "UPDATE parent SET n = 0", "DELETE FROM parent"):
        with pytest.raises(pyodbc.Error, match=r"\((547|2601|2627)\)"):
            mssql.run(wrong)
    assert mssql.run(CATALOG[-1]) == [(2, "It's; 100%?\\\n")]


def test_orphans_leave_a_foreign_key_in_force_and_duplicates_stop_the_run(transfer, sqlite, mssql):
    sqlite.run(
        "CREATE TABLE a (id integer PRIMARY KEY, s varchar(9) UNIQUE)",
        "CREATE TABLE b (a integer REFERENCES a (id))",
        "INSERT INTO a VALUES (1, 'x'), (2, 'x ')",
        "INSERT INTO b VALUES (9)",
    )
    assert "trailing spaces" in transfer.start(sqlite, mssql, expect=1).err
    sqlite.run("DELETE FROM a WHERE id = 2")
    transfer("verify", "job", "--repair")
    assert declined(transfer("resume", "job", "--json").json) == [
        "check of existing rows against b_a_fkey"
    ]
    with pytest.raises(pyodbc.Error, match=r"\(547\)"):
        mssql.run("INSERT INTO b VALUES (8)")


def test_text_in_unique_and_foreign_keys_is_compared_as_in_the_source(transfer, sqlite, mssql):
    sqlite.run(
        "CREATE TABLE a (code text PRIMARY KEY)",
        "CREATE TABLE b (code text REFERENCES a (code), email text UNIQUE)",
        "INSERT INTO a VALUES ('se')",
        "INSERT INTO b VALUES ('se', 'x'), ('se', 'X')",
    )
    transfer.interrupt(sqlite, mssql, "--staged")
    transfer("resume", "job")
    assert mssql.contents() == sqlite.contents()
    for wrong in ("'SE', 'y'", "'se', 'x'"):
        with pytest.raises(pyodbc.Error, match=r"\((547|2601|2627)\)"):
            mssql.run(f"INSERT INTO b VALUES ({wrong})")


def test_an_identity_goes_past_the_sources_and_never_back(transfer, postgres, mssql):
    """Trap D4, in tables that were already there: one that gets rows, and one that never has."""

    def following(table):
        mssql.run(f"INSERT INTO {table} (n) VALUES (99)")
        return mssql.one(f"SELECT MAX(id) FROM {table}")

    for table in ("full_", "vacant"):
        postgres.run(f"CREATE TABLE {table} (id serial PRIMARY KEY, n int)")
        postgres.run(f"SELECT setval('{table}_id_seq', 41)")
        mssql.run(f"CREATE TABLE {table} (id int IDENTITY(1, 1) PRIMARY KEY, n int)")
    postgres.run("INSERT INTO full_ VALUES (40, 0)")
    transfer.start(postgres, mssql)
    assert (following("full_"), following("vacant")) == (42, 42)
    postgres.run("SELECT setval('full__id_seq', 70)")
    transfer("sync", "job")
    assert (following("full_"), following("vacant")) == (71, 43)


def test_a_login_that_may_not_reseed_is_told_the_role_that_may(transfer, postgres, mssql):
    postgres.run("CREATE TABLE t (id serial)", "SELECT setval('t_id_seq', 41)")
    mssql.run("CREATE TABLE t (id int IDENTITY(1, 1))")
    assert "db_ddladmin" in transfer.start(postgres, mssql.url_denied("DBCC"), expect=1).err


def test_a_column_that_the_source_cannot_fill_is_named_before_any_write(transfer, sqlite, mssql):
    sqlite.run("CREATE TABLE t (n integer)")
    mssql.run("CREATE TABLE t (n bigint, fine int NOT NULL DEFAULT 0, more int NOT NULL)")
    assert '"more" needs a value' in transfer.start(sqlite, mssql, expect=1).err
    assert mssql.all_tables() == ["t"]
