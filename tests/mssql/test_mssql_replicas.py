"""Availability groups: failovers, and replicas that can be read."""

import pytest

from tests.mssql.mirror import ROWS, TABLE
from tests.support import shop
from tests.support.servers import wait_for

LOG = ("--capture", "log")


@pytest.mark.parametrize(
    ("joins", "denied"), [("before", ()), ("after", ()), ("before", ("VIEW ANY DATABASE",))]
)
def test_a_feed_goes_on_after_a_planned_failover(transfer, mssql, duck, joins, denied):
    """A job that began before the database joined has recorded no group."""
    mssql.run(TABLE, ROWS)
    mssql.track("t")
    if joins == "before":
        mssql.controls.join_group()
    transfer.start(mssql.url_denied(*denied), duck, *LOG)
    if joins == "after":
        mssql.controls.join_group()
    for id in (1, 2):
        mssql.controls.fail_over()
        mssql.run(f"DELETE FROM t WHERE id = {id}")
        transfer("sync", "job")
        assert duck.contents() == mssql.contents()


def test_a_load_is_repaired_after_a_planned_failover(transfer, mssql, duck):
    shop.fill_dense(mssql)
    mssql.controls.join_group()
    transfer.interrupt(mssql, duck, *shop.CHUNKS)
    mssql.controls.fail_over()
    assert transfer("resume", "job", "--repair", "--json").json["attempt"]["rows"] == 400
    assert duck.contents() == mssql.contents()


@pytest.mark.parametrize("change", ["forced failover", "another group", "no group"])
def test_what_is_not_a_planned_failover_is_another_source(transfer, mssql, duck, change):
    mssql.run(TABLE, ROWS)
    mssql.track("t")
    mssql.controls.join_group()
    transfer.start(mssql, duck, *LOG)
    mssql.controls.fail_over(forced=change == "forced failover")
    if change == "another group":
        mssql.controls.join_group()
    elif change == "no group":
        mssql.controls.group = mssql.controls.replica = None
    assert transfer("sync", "job", "--json", expect=3).codes == ["source-replaced"]


def test_a_readable_replica_is_copied_and_followed_but_not_cut_over(transfer, mssql, duck):
    controls = mssql.controls
    mssql.run("CREATE TABLE t (id int PRIMARY KEY, at rowversion)", "INSERT INTO t (id) VALUES (1)")
    controls.join_group()
    controls.read_only = True
    assert "Connect to the primary" in transfer.start(mssql, duck, *LOG, name="log", expect=2).err
    transfer.start(mssql, duck, "--capture", "watermark", "--watermark", "at")
    runner = transfer.follow("follow", "job", "--round-seconds", 0.05)

    def held():
        return transfer.patiently(lambda: duck.one("SELECT count(*) FROM t"))

    # The primary's transactions do not show here, and the lower stamp arrives last.
    with controls.storage() as redo:
        [(table,)] = redo.execute("SELECT 't' || object_id FROM sys.tables")
        for count, id in enumerate((9000, 9001, 9002, 3), 2):
            redo.execute(f"INSERT INTO {table} VALUES ({id}, int8send({id}))")
            transfer.wait_until(runner, lambda count=count: held() == count)
    transfer("stop", "job")
    runner.wait(expect=(0, 4))
    assert "primary" in transfer("cutover", "job", "--quiet-seconds", 0, expect=1).err


def test_a_target_that_is_read_only_for_a_while_is_waited_for(transfer, sqlite, mssql):
    shop.fill_dense(sqlite)
    mssql.controls.fail(r"^INSERT INTO \[dbo\]", 3906, skip=1)
    mssql.controls.fail(r"^INSERT INTO \[dbo\]", 976, skip=3)
    transfer.start(sqlite, mssql, *shop.CHUNKS, "--workers", 1)
    assert mssql.contents() == sqlite.contents()


def test_follow_outlasts_a_database_that_is_still_recovering(transfer, mssql, postgres):
    mssql.run(TABLE, ROWS)
    mssql.track("t")
    transfer.start(mssql, postgres, *LOG)
    runner = transfer.follow("follow", "job", "--round-seconds", 0.05)
    mssql.controls.refuses_logins = 4060
    mssql.simulator.restart()
    transfer.wait_until(runner, lambda: "cannot be opened" in runner.err)
    mssql.controls.refuses_logins = None
    mssql.run("DELETE FROM t WHERE id = 1")
    wait_for(lambda: postgres.one("SELECT count(*) FROM t") == 2)
