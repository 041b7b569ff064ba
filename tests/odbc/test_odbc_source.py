import re
from contextlib import closing
from dataclasses import replace
from datetime import date
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import pytest

from tests.links.relay import IMPATIENT, Relay
from tests.support import shop
from tests.support.command import start_line
from tests.support.servers import wait_for
from transfer.engines.contracts.base import Options
from transfer.engines.odbc import types
from transfer.engines.odbc.source import OdbcSource
from transfer.errors import BadValue, Failed
from transfer.model.plan import Locking
from transfer.model.tables import Span


def source_of(database):
    return OdbcSource(
        SimpleNamespace(odbc_connect=database.url.partition("=")[2]), Options(1, 5, None)
    )


def only_table(view):
    return view.describe(view.evidence.tables[0].name)[0]


def test_sqlite_floats_in_any_column_and_marks_past_32_bits_are_exact(database):
    sqlite = database("odbc_sqlite")
    with pytest.raises(Failed):
        source_of(sqlite).ask("SELECT 1")
    assert not sqlite.path.exists()
    sqlite.run("CREATE TABLE t (n integer, untyped, d decimal(9, 2), julian datetime, b blob)")
    row = (-3_000_000_000, 0.1 + 0.2, 0.1 + 0.2, 2459000.1234567892, "X'41'")
    sqlite.insert("t", [row])
    with closing(source_of(sqlite).open_snapshot(list, Locking.SNAPSHOT)) as view:
        [batch] = view.reader(False).read(table := only_table(view), Span())
        assert view.max_value(table, "n") == "-3000000000"
    *numbers, blob = batch.to_pylist()[0].values()
    assert (*map(float, numbers), blob.decode()) == row


@pytest.mark.parametrize("engine", ["odbc_sqlite", "odbc_postgres"])
def test_a_date_in_the_future_does_not_carry_a_mark(database, engine):
    source = database(engine)
    source.run(
        "CREATE TABLE t (id int, moment timestamp, day date, iso text)",
        "INSERT INTO t VALUES (1, '2019-01-01 00:00:00', '2019-01-01', '2019-01-01T00:00:00'),"
        " (2, '2020-01-02 03:04:05', '2020-01-02', '2020-01-02T03:04:05'),"
        " (3, '9999-12-31 00:00:00', '9999-12-31', '9999-12-31T00:00:00')",
    )
    with closing(source_of(source).open_snapshot(list, Locking.SNAPSHOT)) as view:
        table = only_table(view)
        for column in ("moment", "day", "iso"):
            where = view.since_filter(table, column, view.max_value(table, column))
            batches = view.reader(False).read(replace(table.only([0]), where=where), Span())
            assert sorted(id for batch in batches for id in batch[0].to_pylist()) == [2, 3]


def test_a_cast_that_cuts_stops_the_read_and_no_error_is_mistaken(database, monkeypatch):
    postgres = database("odbc_postgres")
    postgres.run("CREATE TABLE t AS SELECT repeat('x', 4001) AS s, 'Infinity'::float8 AS f")
    # As if text were a type that ODBC does not define.
    monkeypatch.setattr(types, "_FIXED", dict.fromkeys((6, 8), types.DOUBLE))
    with closing(source_of(postgres).open_snapshot(list, Locking.SNAPSHOT)) as view:
        table = only_table(view)
        assert view.max_value(table, "f") is None
        with pytest.raises(BadValue, match="cut at 4,000"):
            list(view.reader(False).read(table, Span()))
    with pytest.raises(Failed, match="The source reports"):
        source_of(postgres).ask("SELECT password FROM t")


def test_what_the_sqlite_driver_would_cut_arrives_whole(transfer, database, duck):
    source = database("odbc_sqlite")
    source.run(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, r REAL, s TEXT, b BLOB, d DATETIME, f BOOLEAN)"
    )
    row = (
        2**53 + 1,
        0.1 + 0.2,
        "é\0😀",
        b"\0\xff",
        "2020-01-01 01:02:03.123456",
        1,
    )
    source.insert("t", [row, (0, *[None] * 5)])
    transfer.start(source, duck)
    expected = (*row[:5], True)
    assert duck.run("FROM t ORDER BY id DESC") == [expected, (0, *[None] * 5)]


def test_postgres_types_arrive_exactly(transfer, database, duck):
    source = database("odbc_postgres")
    source.run(
        "CREATE TABLE t AS SELECT 0.1::float8 + 0.2 a, 1.25::numeric(20,10) b, true c, date '0044-03-15' d,"
        " timestamptz '2020-01-01 00:00:00.000001+00' e, time '24:00' f, '\\x00ff'::bytea g,"
        " repeat('0a', 16)::uuid h, '{{1},{2}}'::int[] i",
        f"ALTER DATABASE {source.name} SET TimeZone = 'Asia/Kolkata'",
    )
    transfer.start(source, duck)
    times = (date(44, 3, 15), "2020-01-01 05:30:00.000001+05:30", "24:00:00")
    others = (b"\x00\xff", UUID("0a" * 16), "{{1},{2}}")
    assert duck.run("FROM t") == [(0.1 + 0.2, Decimal("1.25"), True, *times, *others)]


@pytest.mark.parametrize(
    "value",
    ["date '0044-03-15 BC'", "timestamp 'infinity'", "'NaN'::numeric(5,1)"],
)
def test_a_value_that_the_driver_would_alter_stops_the_run_by_name(transfer, database, duck, value):
    source = database("odbc_postgres")
    source.run(
        f"CREATE TABLE t AS SELECT 7 AS id, {value} AS v", "ALTER TABLE t ADD PRIMARY KEY (id)"
    )
    assert 'Table t, column "v", key id = 7' in transfer.start(source, duck, expect=1).err


def test_all_tables_are_read_at_one_moment(transfer, database, duck):
    source = database("odbc_postgres")
    shop.fill_dense(source, 5)
    source.run("CREATE TABLE second AS SELECT 1 AS n")
    moment = source.contents()
    line = ("start", "job", "--from", source.url, "--to", duck.url, "--workers", 1)
    runner = transfer.spawn(*line, fail="extract:1:freeze")
    runner.wait_until_frozen()
    source.run("DELETE FROM dense", "DELETE FROM second")
    runner.thaw()
    runner.wait()
    assert duck.contents() == moment


def test_a_missing_driver_or_file_is_named(transfer, database, duck):
    source = database("odbc_sqlite")
    failed = transfer.start(source.url.replace("SQLite3", "Nope"), duck, expect=1)
    assert "The installed drivers are" in failed.err
    transfer.start(source, duck, expect=1)
    assert not source.path.exists()
    assert "update-lock" in transfer.start(source, duck, "--locking", "update-lock", expect=2).err


def test_the_password_is_not_stored_and_can_come_from_the_environment(transfer, database, duck):
    source = database("odbc_postgres")
    shop.fill_dense(source, 5)
    role, _ = source.role("hush123")
    source.run(f"GRANT SELECT ON dense TO {role}")
    transfer.start(source.url.replace("Uid=postgres", f"Uid={role};Pwd=hush123"), duck)
    assert b"hush123" not in b"".join(
        path.read_bytes() for path in transfer.home.glob("*.sqlite*") if path.is_file()
    )
    assert "TRANSFER_SOURCE_PASSWORD" in transfer("verify", "job", expect=1).err
    assert transfer("verify", "job", "--json", env={"TRANSFER_SOURCE_PASSWORD": "hush123"}).json[
        "equal"
    ]


def test_numbers_that_the_drivers_would_round_arrive_whole_or_stop(transfer, database, duck):
    source, other = database("odbc_postgres"), database("odbc_sqlite")
    source.run(
        "CREATE TABLE t AS SELECT '92233720368547758.07'::money m, 4000000000::oid o, 1e-30::numeric n"
    )
    transfer.start(source, duck)
    assert duck.run("FROM t") == [("92233720368547758.07", "4000000000", "0." + "0" * 29 + "1")]
    other.run("CREATE TABLE u (n numeric)", "INSERT INTO u VALUES (9007199254740993)")
    failed = transfer.start(other, duck, name="other", expect=1)
    assert 'Table u, column "n"' in failed.err
    assert "resume" not in failed.err


def test_a_link_that_goes_silent_is_replaced_and_a_slow_query_is_not(transfer, database, duck):
    source = database("odbc_postgres")
    shop.fill_dense(source)
    source.run("CREATE VIEW slow AS SELECT count(*) AS n FROM pg_sleep(3), pg_sleep(3.1) other")
    port = re.search(r"Port=(\d+)", source.url)[1]
    with closing(Relay(f"postgresql://127.0.0.1:{port}")) as relay:
        url = source.url.replace(f"Port={port}", f"Port={relay.port}")
        relay.silence_at(b'SELECT "id"', after=5000)
        line = start_line(url, duck, "--table", "dense", "--table", "slow")
        runner = transfer.spawn(*line, env=IMPATIENT, installed=True)
        wait_for(lambda: runner.poll() is not None, seconds=90, every=0.1)
        assert runner.wait().err.count("has been silent") == 1
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        wait_for(lambda: not source.one(f"SELECT count(*) FROM {others}"))
    assert duck.rows("dense") == source.rows("dense")
