"""What each release stored goes on under this one. store_release.py makes the folders."""

import json
from pathlib import Path

import pytest

from tests.formats import cases, servers, stored

CASES = {case.name: case for case in cases.CASES}
STORED = sorted(file.parent for file in Path(__file__).parent.glob("*/*/job.json"))
CHANGES = [
    cases.customer(11),
    cases.order(14),
    "UPDATE orders SET email = 'new@example.com', placed = '2024-04-01 10:00:00' WHERE id = 3",
    "DELETE FROM orders WHERE id = 4",
]


def stored_jobs(chosen):
    found = [(folder, CASES[folder.name]) for folder in STORED if chosen(CASES[folder.name])]
    return pytest.mark.parametrize(
        ("folder", "case", "newer"),
        [pytest.param(f, case, case.newer, id=f"{f.parent.name}-{f.name}") for f, case in found],
    )


@pytest.fixture
def source(database, case):
    return servers.make(database, case.source, "source")


@pytest.fixture
def target(database, case):
    return servers.make(database, case.target, "target")


@pytest.fixture
def ledger(folder, case, transfer, source, target):
    return stored.restore(folder, case, transfer, source, target)


def chunks_of(ledger):
    fields = ("table_number", "chunk", "epoch", "row_count")
    return {tuple(row[name] for name in fields) for row in ledger["_transfer_chunks"]}


@stored_jobs(lambda case: not case.feed)
def test_a_stored_load_resumes_and_copies_only_the_rest(transfer, source, target, ledger):
    loaded = sum(row["row_count"] for row in ledger["_transfer_chunks"])
    assert transfer.status()["state"] == "crashed"

    report = transfer("resume", "job", "--json").json

    assert cases.held(target) == cases.expected(source)
    assert 0 < report["attempt"]["rows"] == report["rows"] - loaded
    assert chunks_of(ledger) < target.ledger_chunks()
    assert transfer.tracked("SELECT * FROM repairs") == []


@stored_jobs(lambda case: case.feed)
def test_a_stored_feed_goes_on_from_its_position(case, transfer, source, target, ledger):
    for statement in CHANGES:
        source.run(statement)

    transfer("sync", "job")

    assert cases.held(target) == cases.expected(source)
    assert target.ledger_chunks() == chunks_of(ledger)
    written, compared = last_round(transfer)
    assert written == 3
    if case.feed == "watermark":
        return
    # The stored evidence lacks the generated columns' expressions, so such a table is compared
    # once. So is every table of a publication that PostgreSQL 18 must be told to send them in.
    if case.name != "log-postgresql-18":
        assert "orders" not in compared

    source.run(cases.customer(12))
    source.run(cases.order(15))
    transfer("sync", "job")

    assert cases.held(target) == cases.expected(source)
    assert not last_round(transfer)[1]


def last_round(transfer):
    """The rows that it wrote, and the tables with a key that it compared."""
    query = "SELECT written, compared FROM rounds ORDER BY number DESC LIMIT 1"
    [(written, compared)] = transfer.tracked(query)
    return written, {name.rpartition(".")[2] for name in json.loads(compared)} - {"visits"}


@stored_jobs(lambda case: case.target != "parquet" and case.feed in (None, "tracking"))
def test_starting_a_stored_job_over_keeps_the_users_own_indexes(transfer, source, target, ledger):
    target.run("CREATE INDEX mine_1 ON customers (credit)", "CREATE INDEX mine_2 ON orders (cents)")

    transfer("start", "job.toml", "--clear-target")

    assert cases.held(target) == cases.expected(source)
    assert {"mine_1", "mine_2"} <= index_names(target)


def index_names(target):
    query = {
        "Postgres": "SELECT indexname FROM pg_indexes",
        "Mysql": "SELECT index_name FROM information_schema.statistics"
        " WHERE table_schema = DATABASE()",
        "Mssql": "SELECT name FROM sys.indexes",
        "Sqlite": "SELECT name FROM sqlite_master",
        "Duckdb": "SELECT index_name FROM duckdb_indexes()",
    }[type(target).__name__]
    return {name for (name,) in target.run(query)}
