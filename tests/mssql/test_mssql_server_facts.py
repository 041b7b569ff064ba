"""The server's quirks that the other tests rely on. On a real server, these check the simulator."""

from datetime import datetime
from uuid import UUID

import pytest


def test_datetime_ticks_are_not_milliseconds(mssql):
    mssql.run("CREATE TABLE t (at datetime)", "INSERT INTO t VALUES ('2020-01-01T00:00:00.002')")
    assert mssql.one("SELECT at FROM t") == datetime(2020, 1, 1, 0, 0, 0, 3000)
    later = "SELECT COUNT(*) FROM t WHERE at > CONVERT({}, '2020-01-01T00:00:00.003')"
    assert [mssql.one(later.format(type)) for type in ("datetime", "datetime2(7)")] == [0, 1]


def test_uniqueidentifiers_sort_by_their_last_bytes_first(mssql):
    weightiest_first = [*range(10, 16), 8, 9, 7, 6, 5, 4, 3, 2, 1, 0]
    mssql.run("CREATE TABLE t (id uniqueidentifier, byte int)")
    mssql.insert("t", [(str(UUID(int=1 << 8 * (15 - byte))), byte) for byte in range(16)])
    assert [b for (b,) in mssql.run("SELECT byte FROM t ORDER BY id DESC")] == weightiest_first


def test_varchar_and_nvarchar_sort_apart_and_ignore_case_and_trailing_spaces(mssql):
    mssql.run(
        "CREATE TABLE t (s varchar(3) COLLATE SQL_Latin1_General_CP1_CI_AS)",
        "INSERT INTO t VALUES ('a-c')",
    )
    tests = ("s < 'ab'", "s < N'ab'", "s = 'A-C '")
    assert [mssql.one(f"SELECT COUNT(*) FROM t WHERE {test}") for test in tests] == [1, 0, 1]


@pytest.mark.parametrize(
    "query", ["SELECT n FROM t WHERE (n, n) > (1, 2)", "SELECT n = 1 AND n = 2 FROM t"]
)
def test_sql_that_is_not_t_sql_is_rejected(mssql, query):
    mssql.run("CREATE TABLE t (n int)")
    with pytest.raises(Exception, match="42000"):
        mssql.run(query)
    assert query in mssql.simulator.grammar.rejected()[0]
