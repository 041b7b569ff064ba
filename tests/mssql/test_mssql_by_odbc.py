"""SQL Server through a plain odbc: URL."""

import pytest
from sqlalchemy import make_url

from tests.engines.mssql import microsofts_driver

NO_LOCK = ("--locking", "no-lock")


@pytest.fixture
def by_odbc(mssql):
    url = make_url(mssql.url)
    place = f"Server={url.host},{url.port};Database={mssql.name};UID={url.username}"
    return f"odbc:///?odbc_connect=Driver={microsofts_driver()};{place};Encrypt=no"


def test_a_variant_keeps_every_digit(transfer, mssql, duck, by_odbc):
    mssql.run("CREATE TABLE t (v sql_variant)", "INSERT INTO t VALUES (1.23456789012345e3)")
    transfer.start(by_odbc, duck, *NO_LOCK)
    assert float(duck.one("FROM t")) == 1234.56789012345


def test_values_that_a_cast_would_shorten_arrive_whole(transfer, mssql, duck, by_odbc):
    at = "2021-03-04 05:06:07.1234567"
    mssql.run(
        "CREATE TABLE t (id int PRIMARY KEY, v sql_variant, x xml, at datetimeoffset(7))",
        f"INSERT INTO t VALUES (1, CONVERT(float, 1234.56789012345), N'<a>日本</a>', '{at} +02:00')",
        f"INSERT INTO t (id, v) VALUES (2, CONVERT(datetime2(7), '{at}'))",
        "INSERT INTO t (id, v) VALUES (3, N'日本')",
    )
    transfer.start(by_odbc, duck, *NO_LOCK)
    (number, *others), *rest = duck.run("SELECT v, x, t.at FROM t ORDER BY id")
    assert float(number) == 1234.56789012345
    assert others == ["<a>日本</a>", f"{at} +02:00"]
    assert rest == [(at, None, None), ("日本", None, None)]


def test_a_vector_that_eight_digits_do_not_pin_down_stops_the_run(transfer, mssql, duck, by_odbc):
    mssql.controls.version = 17
    mssql.run("CREATE TABLE t (id int PRIMARY KEY, v vector(2))")
    mssql.insert("t", [(1, "[0.25, 2]"), (2, "[1, 1000.00006]")])
    assert 'column "v", key id = 2' in transfer.start(by_odbc, duck, *NO_LOCK, expect=1).err
