"""Between two files of one engine, every difference between the schemas is one that the run listed.

A catalog is read as facts. Each is keyed by its table and by the words that would excuse its loss.
"""

import re
import shutil
import sqlite3
from contextlib import closing

import pytest

pytestmark = pytest.mark.older_only

SQLITE_OPTIONS = """
    CREATE TABLE types (
        a INT, b BIGINT NOT NULL, c UNSIGNED BIG INT, d VARCHAR(10), e NCHAR (5), f CLOB, g BLOB,
        h, i DOUBLE PRECISION, j FLOAT, k NUMERIC, l DECIMAL(30, 5), m BOOL, n DATE, o TIMESTAMP,
        p "a, b", q JSON, r integer NULL);
    CREATE TABLE defaults (
        a DEFAULT 1, b DEFAULT -1.5, c DEFAULT +2, d DEFAULT 'it''s', e DEFAULT x'00ff', f DEFAULT "",
        g DEFAULT word, h DEFAULT TRUE, i DEFAULT NULL, j DEFAULT (1 + 2), k DEFAULT CURRENT_DATE,
        l TEXT DEFAULT (strftime('%Y', 'now')), m DEFAULT 0x10, n TEXT DEFAULT 'C:\\dir');
    CREATE TABLE plain_key (id INTEGER PRIMARY KEY);
    CREATE TABLE counted (id INTEGER PRIMARY KEY AUTOINCREMENT);
    CREATE TABLE int_key (id INT PRIMARY KEY);
    CREATE TABLE falling (id INTEGER PRIMARY KEY DESC);
    CREATE TABLE pair (a TEXT, b INT, CONSTRAINT named PRIMARY KEY (b DESC, a COLLATE NOCASE));
    CREATE TABLE clustered (a TEXT PRIMARY KEY ON CONFLICT REPLACE, b INT) WITHOUT ROWID;
    CREATE TABLE strict (a INT, b ANY) STRICT;
    CREATE TABLE holed (a TEXT PRIMARY KEY);
    INSERT INTO holed VALUES (NULL);
    CREATE TABLE rules (
        a INT UNIQUE, b TEXT COLLATE NOCASE UNIQUE, c INT NOT NULL ON CONFLICT IGNORE,
        d INT CHECK (d IN (1, 2)), e TEXT COLLATE RTRIM, /* CHECK (0) */ UNIQUE (c, d),
        CONSTRAINT longer CHECK (length(e) > 1 AND e <> ',)'));
    CREATE TABLE computed (a INT, b INT AS (a + 1), c TEXT GENERATED ALWAYS AS (a || ')') STORED);
    CREATE TABLE child (
        a INT REFERENCES plain_key, b INT REFERENCES counted (id) ON DELETE CASCADE ON UPDATE SET NULL,
        c TEXT, d INT, e INT REFERENCES rules (a) DEFERRABLE INITIALLY DEFERRED,
        f INT REFERENCES nowhere (id), FOREIGN KEY (d, c) REFERENCES pair (b, a) ON DELETE RESTRICT);
    CREATE INDEX falling_a ON types (a DESC, b);
    CREATE UNIQUE INDEX folded ON types (d COLLATE NOCASE);
    CREATE INDEX partial ON types (b) WHERE b > 0 AND h IS NOT NULL;
    CREATE INDEX expression ON types (lower(f), a + b);
    CREATE INDEX of_computed ON computed (b);
    CREATE TRIGGER audit AFTER INSERT ON types BEGIN SELECT 1; END;
    CREATE VIEW shown AS SELECT a FROM types;
    CREATE VIRTUAL TABLE docs USING fts5(body);"""

DUCKDB_OPTIONS = """
    CREATE SCHEMA other;
    CREATE TYPE mood AS ENUM ('sad', 'it''s ok');
    CREATE TYPE unused AS STRUCT(a INTEGER);
    CREATE MACRO seven() AS 7;
    CREATE SEQUENCE numbers START 5;
    CREATE SEQUENCE ring MAXVALUE 9 CYCLE;
    CREATE SEQUENCE alone;
    CREATE TABLE types (
        a TINYINT NOT NULL, b UHUGEINT, c DECIMAL(38, 10), d FLOAT, e VARCHAR, f BLOB, g BIT, h UUID,
        i JSON, j DATE, k TIME, l TIMETZ, m TIMESTAMP_NS, n TIMESTAMP_S, o TIMESTAMPTZ, p INTERVAL,
        q INTEGER[], r INTEGER[3], s STRUCT("a b" INTEGER, c VARCHAR[]), t MAP(VARCHAR, INTEGER),
        u UNION(n INTEGER, s VARCHAR), v mood, w BIGNUM);
    CREATE TABLE defaults (
        a INTEGER DEFAULT -1, b VARCHAR DEFAULT 'it''s', c DATE DEFAULT current_date,
        d TIMESTAMP DEFAULT now(), e UUID DEFAULT uuid(), f INTEGER[] DEFAULT [1, 2],
        g INTEGER DEFAULT seven(), h mood DEFAULT 'sad'::mood, i BIGINT DEFAULT nextval('numbers'),
        j INTEGER DEFAULT nextval('ring'), k VARCHAR DEFAULT 'n' || nextval('numbers'),
        now VARCHAR DEFAULT 'now', l BOOLEAN DEFAULT true);
    CREATE TABLE other.parent (id INTEGER PRIMARY KEY, code VARCHAR UNIQUE COLLATE NOCASE);
    CREATE TABLE other.child (
        a INTEGER REFERENCES other.parent (id), b INTEGER CHECK (b > 0) USING COMPRESSION rle,
        c INTEGER GENERATED ALWAYS AS (b + 1) VIRTUAL, d AS (5), UNIQUE (a, b));
    CREATE INDEX by_a ON types (a, e);
    CREATE UNIQUE INDEX by_expression ON types (lower(e));
    CREATE VIEW shown AS SELECT a FROM types;
    COMMENT ON TABLE types IS 'it''s a table';
    COMMENT ON COLUMN types.a IS 'a column';"""


def default_value(sql):
    with closing(sqlite3.connect(":memory:")) as scratch:
        spelled = sql if re.fullmatch(r"\w+|\".*\"", sql) else f"({sql})"
        scratch.executescript(f"CREATE TABLE t (c DEFAULT {spelled}); INSERT INTO t DEFAULT VALUES")
        return scratch.execute("SELECT quote(c) FROM t").fetchone()


def sqlite_facts(database):
    facts, tables = {}, set(database.tables())
    with database.connect() as connection:

        def ask(query, *parameters):
            return connection.execute(query, parameters).fetchall()

        for kind, name, table in ask("SELECT type, name, tbl_name FROM sqlite_master"):
            if kind in ("view", "trigger"):
                facts[table if kind == "trigger" else "", f"{kind} {name}"] = True
        for _, table, kind, _, without_rowid, strict in ask("PRAGMA main.table_list"):
            if kind == "virtual":
                facts["", f"virtual table {table}"] = True
            if kind != "table" or table not in tables:
                continue
            [(sql,)] = ask("SELECT sql FROM sqlite_master WHERE name = ?", table)
            sql = re.sub(r"/\*.*?\*/|--[^\n]*", "", sql).upper()
            own = {
                "WITHOUT ROWID": without_rowid,
                "STRICT": strict,
                "counter": "AUTOINCREMENT" in sql,
                "collations": re.findall(r"COLLATE \w+", sql),
                "ON CONFLICT": re.findall(r"ON CONFLICT \w+", sql),
                "deferral": sql.count("DEFERRED"),
                "check": len(re.findall(r"\bCHECK *\(", sql)),
            }
            columns = ask("SELECT * FROM pragma_table_xinfo(?)", table)
            own["primary key"] = [(name, key) for _, name, *_, key, _ in columns if key]
            key = dict(own["primary key"])
            for number, name, declared, required, default, _, hidden in columns:
                # A key's columns are given NOT NULL, which SQLite alone does not imply.
                own[f"column {name}"] = number, bool(required and name not in key)
                own[f"the type .* of {name}"] = declared
                own[f"default of {name}"] = default_value(default or "NULL")
                own[f"the expression that generates {name}"] = hidden
            for _, name, unique, origin, _ in ask("SELECT * FROM pragma_index_list(?)", table):
                parts = ask('SELECT name, "desc" FROM pragma_index_xinfo(?) WHERE key', name)
                [(text,)] = ask("SELECT sql FROM sqlite_master WHERE name = ?", name) or [(None,)]
                if origin == "u":
                    name = f"{table}_{'_'.join(column for column, _ in parts)}_key"
                if origin == "pk":
                    own["order of the primary key"] = [column for column, down in parts if down]
                elif name.endswith("_key"):
                    own[f"index {name}"] = unique, parts
                else:
                    own[f"index {name}"] = unique, text[text.index("(") :]
            links = 'SELECT group_concat("from", \'_\'), "table", on_update, on_delete'
            for columns, *rest in ask(
                f"{links} FROM pragma_foreign_key_list(?) GROUP BY id", table
            ):
                own[f"foreign key {table}_{columns}_fkey"] = rest
            facts |= {(table, words): value for words, value in own.items()}
    return facts


def duckdb_facts(database):
    facts = {}
    with database.connect() as connection:

        def ask(columns, catalog, where="true"):
            here = "database_name = current_database()"
            table = "replace(schema_name || '.' || table_name, 'main.', '')"
            query = f"SELECT {columns} FROM duckdb_{catalog}() WHERE {here} AND {where}"
            return connection.execute(query.replace("$table", table)).fetchall()

        for catalog, words in (("view", "view"), ("function", "macro"), ("type", "type")):
            for (name,) in ask(f"{catalog}_name", f"{catalog}s", "NOT internal"):
                facts["", f"{words} {name}"] = True
        sequences = ask("sequence_name, increment_by, max_value, cycle", "sequences")
        unused, tables = {name for name, *_ in sequences}, set()
        for table, comment, sql in ask("$table, comment, sql", "tables"):
            if not table.startswith("_transfer_"):
                tables.add(table)
                facts[table, "comments"] = comment
                facts[table, "collations"] = re.findall(r"COLLATE \w+", sql)
                facts[table, "compression"] = re.findall(r"COMPRESSION \w+", sql)
                unused -= {name for name in unused if name in sql}
        facts |= {("", f"sequence {name}"): True for name in unused}
        described = "column_index, is_nullable, comment, data_type, is_generated, column_default"
        for table, name, *plain, declared, generated, default in ask(
            f"$table, column_name, {described}", "columns"
        ):
            if table not in tables:
                continue
            facts[table, f"column {name}"] = plain
            facts[table, f"the type .* of {name}"] = declared
            if (default or "").startswith("nextval"):
                limits = [rest for sequence, *rest in sequences if sequence in default]
                facts[table, f"counter of {name}"] = limits
            else:
                what = "the expression that generates" if generated else "default of"
                facts[table, f"{what} {name}"] = default
        for table, name, sql in ask("$table, index_name, sql", "indexes"):
            facts[table, f"index {name}"] = sql
        rules = "$table, constraint_type, constraint_name, constraint_text"
        for table, kind, name, sql in ask(rules, "constraints", "constraint_type <> 'NOT NULL'"):
            if table in tables:
                facts[table, "primary key" if kind == "PRIMARY KEY" else name] = sql
    return facts


def unlisted(transfer, source, target, facts):
    report = transfer.start(source, target, "--json").json
    listed = {table["name"]: table["left_behind"] + table["notes"] for table in report["tables"]}
    listed[""] = report["left_behind"]
    ours, theirs = facts(source), facts(target)
    assert len(ours) > 50
    return {
        (table, words): (ours.get((table, words)), theirs.get((table, words)))
        for table, words in ours.keys() | theirs.keys()
        if (ours.get((table, words)) or None) != (theirs.get((table, words)) or None)
        and not any(re.search(rf"{words}\b", each) for each in listed.get(table, ()))
    }


def run_script(database, script):
    with database.connect() as connection:
        connection.executescript(script)


def test_every_option_of_a_sqlite_table_is_carried_or_listed(transfer, sqlite, database):
    run_script(sqlite, SQLITE_OPTIONS)
    assert unlisted(transfer, sqlite, database("sqlite"), sqlite_facts) == {}


def test_mediawiki_and_chinook_arrive_in_sqlite_whole(transfer, sqlite, database, samples):
    shutil.copyfile(samples / "chinook/Chinook_Sqlite.sqlite", sqlite.path)
    run_script(sqlite, (samples / "schemas/mediawiki.sqlite.sql").read_text())
    target = database("sqlite")
    assert unlisted(transfer, sqlite, target, sqlite_facts) == {}
    assert all(
        words == "collations" for t in transfer.status()["tables"] for words in t["left_behind"]
    )
    assert target.contents() == sqlite.contents()


def test_every_option_of_a_duckdb_table_is_carried_or_listed(transfer, duck, database):
    duck.run(DUCKDB_OPTIONS)
    assert unlisted(transfer, duck, database("duckdb"), duckdb_facts) == {}


def test_chinook_arrives_from_duckdb_as_listed(transfer, sqlite, duck, database, samples):
    shutil.copyfile(samples / "chinook/Chinook_Sqlite.sqlite", sqlite.path)
    transfer.start(sqlite, duck, name="first")
    target = database("duckdb")
    assert unlisted(transfer, duck, target, duckdb_facts) == {}
    assert target.contents() == duck.contents()
