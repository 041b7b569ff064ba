"""A filter is read in its source's SQL: words in its strings are only text."""

import pytest

from transfer.errors import BadUsage
from transfer.model.tables import Column
from transfer.model.types import OTHER, TEXT, DataType, Kind

COLUMNS = (
    Column("id", DataType(Kind.INTEGER, 32), "int"),
    Column("name", TEXT, "text"),
    Column("at", DataType(Kind.TIMESTAMP), "timestamp"),
    Column("during", OTHER, "tsrange"),
    Column("select", TEXT, "text"),
)
ROW, COMPARED, VARIES, BROKEN = "row", "compared", "which varies", "one condition"


def reading(engine, where):
    from transfer.engines.sql.filters import beyond_the_row

    try:
        return COMPARED if beyond_the_row(f"(\n{where}\n)", engine, COLUMNS) else ROW
    except BadUsage as error:
        return next((kind for kind in (VARIES, BROKEN) if kind in error.message), error.message)


@pytest.mark.parametrize("engine", ["postgresql", "mysql", "mssql", "sqlite", "duckdb", "odbc"])
def test_what_a_filter_depends_on_in_any_dialect(engine):
    cases = {
        "name = 'Made in Italy' OR name = 'select f(x); now()'": ROW,
        "name IN ('today', 'now') AND at > '2020-01-01'": ROW,
        "lower(name) = 'tomorrow' -- select now() ' (": ROW,
        "id IN (1, 2) AND NOT (lower(name) = 'a') /* rand() */": ROW,
        "extract(year FROM at) > CAST('1' AS decimal(4))": ROW,
        "id IN (SELECT id FROM other)": COMPARED,
        "EXISTS (SELECT 1)": COMPARED,
        "is_active (id)": COMPARED,
        "dbo.lower(name) = 'a'": COMPARED,
        "name = current_user": COMPARED,
        "id id id": COMPARED,
        "at > now ( )": VARIES,
        "at > CURRENT_TIMESTAMP": VARIES,
        "rand(1) > 0": VARIES,
        "id > 1) OR (id < 1": BROKEN,
        "id > 1; DELETE FROM t": BROKEN,
        "name = 'open": BROKEN,
        "id > 1 /* open": BROKEN,
    }
    assert {where: reading(engine, where) for where in cases} == cases


def test_each_dialect_has_its_own_quotes_clocks_and_subqueries():
    cases = {
        ("postgresql", "name = $x$it's (now())$x$ OR name = E'\\')'"): ROW,
        ("postgresql", "\"select\" = 'today'::text AND id = ANY ('{1}')"): ROW,
        ("postgresql", "name COLLATE \"C\" > 'a' AND date_part('year', at) = 2020"): ROW,
        ("mssql", "datepart(year, at) = 2020 AND CONVERT(varchar(9), id) LIKE '1%'"): ROW,
        ("postgresql", "at > 'today'"): VARIES,
        ("postgresql", "at BETWEEN ' Yesterday 10:00' AND '2030-01-01'"): VARIES,
        ("postgresql", "name > 'now'::date::text"): VARIES,
        ("postgresql", "at > date 'today' - 1"): VARIES,
        ("postgresql", "coalesce(at, 'now') > '2020-01-01'"): COMPARED,
        ("postgresql", "during && '[today,)'"): COMPARED,
        ("postgresql", "id IN (TABLE other)"): COMPARED,
        ("postgresql", "t.is_active"): COMPARED,
        ("mysql", "name = 'it\\'s (' OR `select` = \"today\" # it's"): ROW,
        ("mysql", "id = 1 --1) OR (1\n"): BROKEN,
        ("mysql", "id > @least"): COMPARED,
        ("mssql", "[select] = N'today' AND at > CAST('2020-01-01' AS datetime2(3))"): ROW,
        ("mssql", "[dbo].[f](id) = 1"): COMPARED,
        ("mssql", "at > dateadd(day, -1, getdate())"): VARIES,
        ("sqlite", "date(at) > '2020-01-01' AND strftime('%Y', at) = '2020'"): ROW,
        ("sqlite", "id IN other"): COMPARED,
        ("sqlite", "at > date('NOW', '-1 day')"): VARIES,
        ("sqlite", "id > strftime('%s')"): VARIES,
        ("duckdb", "id IN (FROM other)"): COMPARED,
    }
    assert {case: reading(*case) for case in cases} == cases
    assert "would run" in reading("mysql", "id = 1 /*! OR rand() */")


@pytest.mark.fed
@pytest.mark.per_source
def test_a_filter_with_sql_words_in_its_text_is_followed_by_key(transfer, source, duck):
    source.run("CREATE TABLE t (id integer PRIMARY KEY, city varchar(20), delivery varchar(20))")
    source.insert("t", [(1, "Made in Italy", "later"), (2, "Rome", "today"), (3, "Rome", "later")])
    source.enable_feed("t")
    text = "capture = 'log'\nmap.t.where = \"city = 'Made in Italy' OR delivery = 'today'\""
    transfer("start", transfer.job_file(source, duck, text))
    source.run("UPDATE t SET delivery = 'today' WHERE id = 3", "DELETE FROM t WHERE id = 2")
    transfer("sync", "job")
    assert duck.run("SELECT id FROM t ORDER BY id") == [(1,), (3,)]
    assert transfer.tracked("SELECT compared FROM rounds ORDER BY number")[-1] == ("{}",)
