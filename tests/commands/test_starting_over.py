"""What `start` does about tables that an earlier run, or another job, has filled."""

import re
import shlex

import pytest

from tests.support import shop


@pytest.mark.parametrize("engine", ["duckdb", "postgres", "parquet"])
def test_clearing_the_target_takes_away_the_copy_of_a_dropped_table(
    transfer, sqlite, database, engine
):
    target = database(engine)
    for name in ("kept", "dropped", "let_go"):
        sqlite.run(
            f"CREATE TABLE {name} (id integer PRIMARY KEY)", f"INSERT INTO {name} VALUES (1)"
        )
    transfer.start(sqlite, target)
    sqlite.run("DROP TABLE dropped")
    transfer.start(sqlite, target, "--clear-target", "--exclude", "let_go")
    assert target.contents() == sqlite.contents()


@pytest.mark.parametrize(
    "again",
    [("sync", "job", "--reload", "dense"), ("start", "job.toml", "--clear-target")],
    ids=lambda a: a[0],
)
def test_a_table_that_is_masked_under_a_new_name_leaves_no_copy_in_clear(
    transfer, sqlite, duck, again
):
    shop.fill_dense(sqlite, 5)
    transfer("start", transfer.job_file(sqlite, duck))
    transfer.job_file(sqlite, duck, 'map.dense = { to = "safe", mask.note = "md5(note)" }')
    transfer(*again)
    assert duck.tables() == ["safe"]
    assert b"row 3" not in duck.path.read_bytes()


def test_one_printed_command_reloads_every_table_that_needs_it(transfer, sqlite, duck):
    for name in "abc":
        sqlite.run(
            f"CREATE TABLE {name} (id integer PRIMARY KEY, v int)",
            f"INSERT INTO {name} VALUES (1, 2)",
        )
    transfer.start(sqlite, duck, "--capture", "watermark", "--watermark", "id")
    sqlite.run(*(f"ALTER TABLE {name} DROP COLUMN v" for name in "abc"))
    [command] = re.findall(
        r"transfer (sync .*)", transfer("sync", "job", "--reload", "a", expect=3).err
    )
    transfer(*shlex.split(command))
    assert duck.contents() == sqlite.contents()


def test_a_clash_between_two_jobs_is_first_met_with_another_name(transfer, sqlite, duck):
    shop.fill_dense(sqlite, 5)
    transfer.start(sqlite, duck, name="first")
    advice = transfer.start(sqlite, duck, expect=3).err
    assert advice.index("another name") < advice.index("transfer remove")
    transfer("start", transfer.job_file(sqlite, duck, 'map.dense.to = "other"'))
    assert duck.rows("other") == duck.rows("dense") == sqlite.rows("dense")

    transfer(*shlex.split(re.search(r"transfer (remove .*)", advice)[1]))
    assert duck.rows("dense") == sqlite.rows("dense")


def test_checking_a_resume_records_no_refusal(transfer, sqlite, duck):
    shop.fill_dense(sqlite)
    transfer.interrupt(sqlite, duck, *shop.CHUNKS)
    sqlite.run("UPDATE dense SET n = -1")
    transfer("resume", "job", "--check", expect=3)
    assert transfer("stats", "job", "--json").json["refusals"] == []
