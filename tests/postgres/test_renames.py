"""Changes to the catalogs that take no lock on a table, made while it is being read."""

import pytest

CHUNKS = ("--chunk-rows", 100, "--workers", 1)
SWAP = "ALTER SCHEMA live RENAME TO prev; ALTER SCHEMA nxt RENAME TO live"


@pytest.fixture
def blue_green(postgres):
    for schema, rows in (("live", 1000), ("nxt", 300)):
        postgres.run(
            f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.t (id int PRIMARY KEY, side text)",
            f"INSERT INTO {schema}.t SELECT g, '{schema}' FROM generate_series(1, {rows}) g",
            f"CREATE TABLE {schema}.wanted AS SELECT id FROM {schema}.t",
        )
    return postgres


def during_the_load(transfer, source, statement, *arguments):
    runner = transfer.spawn("start", *arguments, *CHUNKS, fail="after-commit:2:freeze")
    runner.wait_until_frozen()
    source.run(statement)
    runner.thaw()
    return runner


@pytest.mark.parametrize(
    ("engine", "statement"),
    [("duckdb", SWAP), ("postgres", SWAP), ("duckdb", "ALTER SCHEMA live RENAME TO prev")],
    ids=["swap", "swap-raw", "rename"],
)
def test_a_load_keeps_to_its_tables_when_their_schema_is_renamed(
    transfer, blue_green, database, engine, statement
):
    target = database(engine)
    urls = ("--from", blue_green.url, "--to", target.url)
    during_the_load(transfer, blue_green, statement, "job", *urls, "--table", "live.t").wait(0)
    assert target.run("SELECT side, count(*) FROM live.t GROUP BY 1") == [("live", 1000)]


def test_a_filter_never_reads_another_schemas_table_half_way(transfer, blue_green, duck):
    text = 'table = ["live.t"]\nmap."live.t".where = "id IN (SELECT id FROM live.wanted)"'
    job = transfer.job_file(blue_green, duck, text)
    during_the_load(transfer, blue_green, SWAP, job).wait(3)
    transfer("resume", "job", "--repair")
    assert duck.run("SELECT side, count(*) FROM live.t GROUP BY 1") == [("nxt", 300)]


@pytest.mark.parametrize(
    ("kind", "value", "statement"),
    [
        ("st", "'open'", "ALTER TYPE st RENAME VALUE 'open' TO 'active'"),
        ("pair[]", "ARRAY[(1, 'open')::pair]", "ALTER TYPE st RENAME VALUE 'open' TO 'active'"),
        ("pair", "(1, 'open')::pair", "ALTER TYPE pair ADD ATTRIBUTE more int"),
        ("regclass", "'seq'", "ALTER SEQUENCE seq RENAME TO other"),
    ],
    ids=["enum", "nested-enum", "composite", "regclass"],
)
def test_values_are_not_printed_one_way_and_then_another(
    transfer, postgres, duck, kind, value, statement
):
    postgres.run(
        "CREATE TYPE st AS ENUM ('open'); CREATE TYPE pair AS (n int, s st); CREATE SEQUENCE seq",
        f"CREATE TABLE t (id int PRIMARY KEY, v {kind})",
        f"INSERT INTO t SELECT g, {value} FROM generate_series(1, 500) g",
    )
    urls = ("--from", postgres.url, "--to", duck.url, "--capture", "log")
    during_the_load(transfer, postgres, statement, "job", *urls).wait(0)
    query = "SELECT v::text, count(*) FROM t GROUP BY 1"
    assert duck.run(query) == postgres.run(query)


def test_a_rename_that_was_rolled_back_does_not_disturb_a_load(transfer, postgres, duck):
    postgres.run(
        "CREATE TYPE st AS ENUM ('open'); CREATE TABLE t (id int PRIMARY KEY, v st)",
        "INSERT INTO t SELECT g, 'open' FROM generate_series(1, 500) g",
    )
    statement = "BEGIN; ALTER TYPE st RENAME VALUE 'open' TO 'active'; ROLLBACK"
    urls = ("--from", postgres.url, "--to", duck.url)
    result = during_the_load(transfer, postgres, statement, "job", *urls).wait(0)
    assert "Trying again" not in result.err
    assert duck.run("SELECT v, count(*) FROM t GROUP BY 1") == [("open", 500)]
