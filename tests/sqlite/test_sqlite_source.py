import sqlite3
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import pytest

from tests.support import shop
from transfer.engines.contracts.base import Options
from transfer.engines.sqlite.source import SqliteSource
from transfer.job.urls import resolve
from transfer.model.plan import Locking
from transfer.model.tables import TableName

SLOWLY = ("--chunk-rows", 20, "--max-rows-per-second", 300)

# A declared type, the values as SQL, and what must arrive.
COLUMNS = [
    ("INTEGER", ["-9223372036854775808", "1"], [-(2**63), 1]),
    ("REAL", ["0.1 + 0.2", "9e999"], [0.1 + 0.2, float("inf")]),
    ("BOOLEAN", ["0", "1"], [False, True]),
    ("BOOLEAN", ["2", "1"], [2, 1]),
    ("NUMERIC(10,2)", ["0.99", "7"], [Decimal("0.99"), Decimal("7.00")]),
    ("DECIMAL(10,2)", ["0.995", "7"], [0.995, 7.0]),
    ("DECIMAL(3,1)", ["100", "7"], [100, 7]),
    ("DATE", ["'2024-02-29'", "'0001-01-01'"], [date(2024, 2, 29), date(1, 1, 1)]),
    ("DATE", ["'2023-02-29'", "'2024-01-01'"], ["2023-02-29", "2024-01-01"]),
    (
        "DATETIME",
        ["'2024-01-02 03:04:05'", "'2024-01-02T03:04:05.000001'"],
        [datetime(2024, 1, 2, 3, 4, 5), datetime(2024, 1, 2, 3, 4, 5, 1)],
    ),
    ("DATETIME", ["'2024-01-02 03:04:05+02:00'", "NULL"], ["2024-01-02 03:04:05+02:00", None]),
    ("DATETIME", ["'2024-01-02 03:04:05.1234567'", "NULL"], ["2024-01-02 03:04:05.1234567", None]),
    ("TIMESTAMP", ["1700000000", "0"], [1700000000, 0]),
    ("VARCHAR(2)", ["'longer than two'", "''"], ["longer than two", ""]),
    ("BLOB", ["x'00ff'", "x''"], [b"\x00\xff", b""]),
    ("INTEGER", ["1", "2.5"], [1.0, 2.5]),
    ("INTEGER", ["9007199254740993", "2.5"], ["9007199254740993", "2.5"]),
    ("INTEGER", ["1", "'n/a'"], ["1", "n/a"]),
    ("INTEGER", ["'n/a'", "x'ff'"], ["'n/a'", "X'FF'"]),
    ("", ["1", "'1'"], ["1", "'1'"]),
    ("", ["1", "2"], [1, 2]),
    ("TEXT", ["NULL", "NULL"], [None, None]),
]


@pytest.mark.parametrize("into", ["duckdb", "postgres"])
def test_each_column_gets_a_type_that_holds_all_its_values(transfer, sqlite, database, into):
    target = database(into)
    columns = ", ".join(f"c{i} {declared}" for i, (declared, *_) in enumerate(COLUMNS))
    rows = ", ".join(f"({n}, {', '.join(sql[n] for _, sql, _ in COLUMNS)})" for n in (0, 1))
    sqlite.run(
        f"CREATE TABLE t (id INTEGER PRIMARY KEY, {columns})", f"INSERT INTO t VALUES {rows}"
    )
    expected = [(n, *(values[n] for *_, values in COLUMNS)) for n in (0, 1)]
    transfer.start(sqlite, target)
    assert repr(target.run("SELECT * FROM t ORDER BY id")) == repr(expected)
    transfer("verify", "job")


def test_the_first_rows_do_not_decide_a_columns_type(transfer, sqlite, duck):
    sqlite.run("CREATE TABLE t (n INTEGER, s TEXT)")
    sqlite.insert("t", [(1, None)] * 70_000 + [("late", "text")])
    assert 'column "n" (INTEGER) arrives as text' in transfer.start(sqlite, duck).out
    assert duck.rows("t") == {("1", None): 70_000, ("late", "text"): 1}


def test_a_value_that_no_longer_fits_the_chosen_type_stops_the_run(transfer, sqlite, duck):
    shop.fill_dense(sqlite)
    transfer.interrupt(sqlite, duck, *shop.CHUNKS)
    sqlite.run("UPDATE dense SET n = 'n/a' WHERE id = 555")
    assert 'Table dense, column "n", key id = 555' in transfer("resume", "job", expect=1).err
    duck.widen("dense", "n", "text")
    transfer("resume", "job", "--repair")
    assert duck.run("SELECT count(*), max(n) FROM dense") == [(600, "n/a")]


def test_nul_in_text_reaches_duckdb_and_is_named_for_postgres(transfer, sqlite, duck, postgres):
    sqlite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, s TEXT)")
    sqlite.insert("t", [(1, "fine"), (2, "a\0b")])
    transfer.start(sqlite, duck)
    assert duck.contents() == sqlite.contents()
    assert 'column "s", key id = 2' in transfer.start(sqlite, postgres, name="pg", expect=1).err


def test_text_that_is_not_utf8_stops_the_run_by_name(transfer, sqlite, duck):
    sqlite.run(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, s TEXT)",
        "INSERT INTO t VALUES (4, CAST(x'e9' AS TEXT))",
    )
    assert 'column "s", key id = 4' in transfer.start(sqlite, duck, expect=1).err


def test_odd_keys_resume_without_loss(transfer, sqlite, postgres):
    sqlite.run(
        "CREATE TABLE nulls (k TEXT PRIMARY KEY)",
        "INSERT INTO nulls VALUES (NULL), (NULL), ('a'), ('b'), ('c')",
        "CREATE TABLE cased (k TEXT COLLATE NOCASE PRIMARY KEY) WITHOUT ROWID",
        "INSERT INTO cased VALUES ('a'), ('B'), ('c'), ('D'), ('é')",
        "CREATE TABLE mixed (k REAL, b BLOB, PRIMARY KEY (k, b)) WITHOUT ROWID",
        "INSERT INTO mixed VALUES (0.1, x'00'), (0.1, x'01'), (0.1, x'ff'), (2.5, x''), (3.5, x'')",
        "CREATE TABLE shadow (rowid INTEGER, twice INTEGER AS (rowid * 2))",
        "INSERT INTO shadow VALUES (1), (1), (NULL), (1), (1)",
    )
    transfer.interrupt(sqlite, postgres, "--chunk-rows", 2)
    while transfer("resume", "job", fail="after-commit:3", expect=(0, -9)).code:
        pass
    assert postgres.contents() == sqlite.contents()
    assert max(rows for *_, rows in postgres.ledger_chunks()) == 2
    assert (postgres.key("nulls"), postgres.key("mixed")) == ([], ["k", "b"])


def test_names_that_postgres_cannot_hold_are_kept_apart(transfer, sqlite, postgres):
    long = "é" * 32
    sqlite.run(
        f"CREATE TABLE t ({long}1 int, {long}2 int, xmin int)", "INSERT INTO t VALUES (1, 2, 3)"
    )
    assert transfer.start(sqlite, postgres).out.count("is named") == 3
    assert postgres.run("SELECT * FROM t") == [(1, 2, 3)]
    transfer("verify", "job")


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_snapshot_blocks_no_writer_and_sees_none(transfer, sqlite, duck, journal):
    sqlite.run(f"PRAGMA journal_mode = {journal}")
    shop.fill_dense(sqlite)
    moment = sqlite.contents()
    runner = transfer.start_in_background(sqlite, duck, *SLOWLY)
    sqlite.run("PRAGMA busy_timeout = 100", "UPDATE dense SET n = -1")
    assert runner.poll() is None
    runner.wait()
    assert duck.contents() == moment
    assert list((transfer.home / "scratch").iterdir()) == []


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_update_lock_holds_writers_off_and_lets_readers_be(transfer, sqlite, duck, journal):
    sqlite.run(f"PRAGMA journal_mode = {journal}")
    shop.fill_dense(sqlite)
    runner = transfer.start_in_background(sqlite, duck, "--locking", "update-lock", *SLOWLY)
    assert sqlite.one("SELECT count(*) FROM dense") == shop.ROWS
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        sqlite.run("PRAGMA busy_timeout = 100", "DELETE FROM dense")
    runner.wait()


def test_a_vacuum_that_renumbers_rows_is_seen(transfer, sqlite, duck):
    sqlite.run("CREATE TABLE t (n INTEGER)")
    sqlite.insert("t", [(i,) for i in range(600)])
    sqlite.run("DELETE FROM t WHERE n < 50")
    transfer.interrupt(sqlite, duck, *shop.CHUNKS)
    sqlite.run("VACUUM")
    assert transfer("resume", "job", "--json", expect=3).codes == ["source-changed"]
    transfer("resume", "job", "--repair")
    assert duck.contents() == sqlite.contents()


def test_damage_met_in_mid_read_is_an_error_not_a_short_table(transfer, sqlite, duck):
    shop.fill_dense(sqlite, 5000)
    transfer.start(sqlite, duck, fail="create-tables", expect=-9)
    with sqlite.path.open("r+b") as file:
        file.seek(-4096 * 3, 2)
        file.write(b"\xff" * 4096)
    assert "damaged" in transfer("resume", "job", expect=1).err


def test_a_watermark_takes_every_spelling_of_a_time(sqlite, tmp_path):
    sqlite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, at DATETIME)")
    sqlite.insert("t", [(1, "2024-01-02T09:00:00"), (2, "2024-01-02T10:00:00.000")])
    source = SqliteSource(resolve("source", sqlite.url, tmp_path), Options(1, 5, tmp_path))
    with closing(source.open_snapshot(list, Locking.NO_LOCK)) as view:
        table, _ = view.describe(TableName("main", "t"))
        where = view.since_filter(table, "at", view.max_value(table, "at"))
    sqlite.insert("t", [(3, "2024-01-02 10:00:00"), (4, "2024-01-02 11:00:00.5")])
    assert sqlite.run(f"SELECT id FROM t WHERE {where}") == [(2,), (3,), (4,)]
