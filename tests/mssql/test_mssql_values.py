"""Every type arrives exactly, through every driver."""

from uuid import UUID

import pytest

from tests.mssql import every_type
from tests.support import shop
from transfer.errors import Failed

EVERYTHING = "SELECT * FROM t ORDER BY id"


def test_every_type_goes_to_another_sql_server_and_on_to_duckdb(
    transfer, mssql, other_mssql, duck, through
):
    every_type.fill(mssql)
    transfer.start(through(mssql), through(other_mssql), "--chunk-rows", 2)
    types = (
        "SELECT TYPE_NAME(user_type_id), max_length, scale, collation_name FROM sys.columns WHERE"
        " object_id = OBJECT_ID('t') AND TYPE_NAME(user_type_id) NOT IN ('sql_variant', 'timestamp')"
        " AND name NOT IN ('c36', 'c37', 'stamp') ORDER BY column_id"
    )
    assert other_mssql.run(types) == mssql.run(types)
    transfer.start(through(other_mssql), duck, name="onward")
    assert duck.run(EVERYTHING) == every_type.expected(mssql)


def test_every_type_goes_to_postgres(transfer, mssql, postgres):
    every_type.fill(mssql)
    transfer.start(mssql, postgres)
    assert postgres.run(EVERYTHING) == every_type.expected(mssql)
    transfer("verify", "job")


def test_rows_of_every_type_are_repaired_without_a_key(transfer, mssql, other_mssql, duck, through):
    every_type.fill(mssql, key="")
    transfer.start(through(mssql), through(other_mssql), "--chunk-rows", 2)
    other_mssql.run("UPDATE t SET id = id + 10")
    transfer("verify", "job", "--repair")
    transfer.start(other_mssql, duck, name="onward")
    assert duck.run(EVERYTHING) == every_type.expected(mssql)


def test_each_driver_tells_an_outage_from_a_failure(transfer, mssql, other_mssql, through):
    shop.fill_dense(mssql)
    mssql.controls.fail(r"^SELECT \[id\]", when="midway", skip=1)
    other_mssql.controls.fail(r"^INSERT INTO \[dbo\]", 1205, skip=4)
    result = transfer.start(through(mssql), through(other_mssql), *shop.CHUNKS, "--workers", 1)
    assert "The source broke off" in result.err
    assert "The target broke off: Error 1205" in result.err
    assert other_mssql.contents() == mssql.contents()
    other_mssql.controls.fail("COUNT_BIG", 824)
    assert "Trying again" not in transfer("resume", "job", "--check", expect=1).err


def test_an_awkward_password_logs_in_and_is_never_shown(transfer, mssql, duck, through):
    """Trap D2."""
    shop.fill_dense(mssql, 1)
    login = mssql.simulator.add_login("made;up {w=rd")
    address = through(mssql).partition("@")[2]
    line = (f"mssql://{login.name}@{address}", duck)
    wrong = transfer.start(*line, env={"TRANSFER_SOURCE_PASSWORD": "made;wrong"}, expect=1)
    assert "refused the login" in wrong.err
    right = transfer.start(*line, name="right", env={"TRANSFER_SOURCE_PASSWORD": login.password})
    assert "made;" not in wrong.err + wrong.out + right.err + right.out
    assert duck.contents() == mssql.contents()


def test_nul_is_kept_and_half_a_surrogate_pair_stops_the_run(transfer, mssql, duck, through):
    mssql.run(
        "CREATE TABLE t (id int PRIMARY KEY, s nvarchar(9))",
        "INSERT INTO t VALUES (1, N'a' + NCHAR(0) + NCHAR(65533)), (2, NCHAR(55296) + N'b')",
    )
    said = transfer.start(through(mssql), duck, "--chunk-rows", 1, "--workers", 1, expect=1).err
    assert 'Table t, column "s", key id = 2' in said
    assert duck.run(EVERYTHING) == [(1, "a\0\ufffd")]


def test_half_a_surrogate_pair_in_a_key_is_neither_a_bound_nor_a_mark(mssql, mirror):
    mssql.run(
        "CREATE TABLE t (s nvarchar(9) PRIMARY KEY)",
        "INSERT INTO t VALUES (N'a'), (N'b'), (N'c' + NCHAR(55296))",
    )
    with mirror(url=mssql.url_with(driver="FreeTDS")).snapshot() as snapshot:
        table, size = snapshot.describe(snapshot.evidence.tables[0].name)
        assert snapshot.split(table, size, 1).bounds == (("b",),)
        with pytest.raises(Failed, match="not Unicode"):
            snapshot.max_value(table, "s")


def test_a_seventh_digit_that_comes_later_stops_the_run_by_name(transfer, mssql, duck):
    mssql.run(
        "CREATE TABLE t (id int PRIMARY KEY, at datetime2(7))",
        "INSERT INTO t VALUES (1, '2021-03-04 05:06:07.123456')",
    )
    transfer.start(mssql, duck)
    before = duck.contents()
    mssql.run("INSERT INTO t VALUES (2, '2021-03-04 05:06:07.1234567')")
    assert 'column "at", key id = 2' in transfer("sync", "job", expect=1).err
    assert duck.contents() == before


KEYS = {
    "datetime": [f"'2020-01-01T00:00:00.{ms:03}'" for ms in (0, 3, 7, 10, 13, 17, 997)],
    "datetime2(7)": [f"'2020-01-01 00:00:00.000000{n}'" for n in range(7)],
    "datetimeoffset(0)": [f"'2020-01-01 00:00:00 +0{n}:00'" for n in range(7)],
    "varchar(4)": ["'a-c'", "'ab'", "'a-a'", "'B'", "'ad'", "'é'", "'a-e'"],
    "nvarchar(4)": ["'a-c'", "'ab'", "'a-a'", "'B'", "'ad '", "N'名'", "'a-e'"],
    "uniqueidentifier": [f"'{UUID(int=1 << 8 * n)}'" for n in (0, 5, 6, 7, 9, 12, 15)],
    "money": [f"0.000{n}" for n in range(7)],
    "float": [f"1.000000000000000{n}e0" for n in (0, 2, 4, 7, 9)] + ["1e-300", "1e300"],
    "varbinary(2)": ["0x", "0x01", "0x0101", "0x02", "0x7f", "0x80", "0xff"],
}


def test_bounds_are_compared_as_the_keys_own_type(transfer, mssql, duck):
    """Traps A5 and C13."""
    for number, (type, literals) in enumerate(KEYS.items()):
        rows = ", ".join(f"({value}, {n})" for value in literals for n in (1, 2))
        mssql.run(
            f"CREATE TABLE t{number} (k {type}, n int, PRIMARY KEY (k, n))",
            f"INSERT INTO t{number} VALUES {rows}",
        )
    transfer.start(mssql, duck, "--chunk-rows", 3)
    for rows in duck.contents().values():
        assert (len(rows), rows.total()) == (14, 14)
    assert sorted(rows for *_, rows in duck.ledger_chunks()) == sorted([3, 3, 3, 3, 2] * len(KEYS))


def test_postgres_types_arrive_in_sql_server(transfer, postgres, mssql):
    postgres.run(
        "CREATE SCHEMA other",
        "CREATE TABLE other.t (id uuid PRIMARY KEY, b bool, n numeric(20,10), wide numeric, r real,"
        " d date, t time, ts timestamp, tz timestamptz, i interval, j json, a int[], raw bytea)",
        f"INSERT INTO other.t VALUES ('{every_type.GUID}', true, 1e-10, 1e45 + 1, 0.5, '0001-01-01',"
        " '23:59:59.999999', '2020-01-01 01:02:03.000004', '2020-01-01 05:30+05:30', '1 mon',"
        """ '{"b": 1}', '{{5},{6}}', '\\x00ff')""",
    )
    transfer.start(postgres, mssql)
    same = "SELECT b, n, r, d, t, ts, raw FROM other.t"
    assert mssql.run(same) == postgres.run(same)
    as_text = "CONVERT(nvarchar(36), id), wide, CONVERT(nvarchar(34), tz, 121), i, j, a"
    assert mssql.run(f"SELECT {as_text} FROM other.t")[0] == (
        *(every_type.GUID.upper(), str(10**45 + 1), "2020-01-01 00:00:00.000000 +00:00"),
        *("1 mon", '{"b": 1}', "{{5},{6}}"),
    )
    transfer("verify", "job")
