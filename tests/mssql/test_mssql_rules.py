"""When a copy from SQL Server may be resumed."""

import re

import pytest

from tests.support import shop

LOCKINGS = ["snapshot", "update-lock"]


@pytest.fixture
def halt(transfer, mssql, duck):
    """Kills a job with ids 1 to 200 committed."""

    def halt(*arguments, source=mssql):
        shop.fill_dense(mssql)
        transfer.interrupt(source, duck, *shop.CHUNKS, *arguments)

    return halt


@pytest.fixture
def refusal(transfer, duck):
    def refusal(code, *arguments):
        before = duck.everything()
        result = transfer("resume", "job", "--json", *arguments, expect=3)
        assert result.codes == [code]
        assert duck.everything() == before
        return result.err

    return refusal


def test_a_no_lock_run_is_refused_though_nothing_was_written(halt, refusal):
    halt("--locking", "no-lock")
    assert "--clear-target" in refusal("no-lock")


@pytest.mark.parametrize("locking", LOCKINGS)
def test_any_update_since_is_refused_showing_both_timestamps(mssql, halt, refusal, locking):
    halt("--locking", locking)
    mssql.run("UPDATE dense SET n = n WHERE id = 599")
    shown = re.findall(r"last update (?:when stopped|now) +(\d{4}-.*)", refusal("source-changed"))
    assert len(shown) == 2
    assert shown[0] < shown[1]


def test_a_restart_is_refused_and_a_repair_keeps_what_was_copied(
    transfer, mssql, duck, halt, refusal
):
    halt()
    mssql.simulator.restart()
    assert "resume job --repair" in refusal("source-restarted")
    assert transfer("resume", "job", "--repair", "--json").json["attempt"]["rows"] == 400
    assert duck.contents() == mssql.contents()


def test_after_a_refusal_the_user_may_start_over_instead(transfer, mssql, duck, halt, refusal):
    halt()
    mssql.run("DELETE FROM dense WHERE id = 1")
    refusal("source-changed")
    assert transfer("start", "job", "--clear-target", "--json").json["attempt"]["rows"] == 599
    assert duck.contents() == mssql.contents()


def test_a_write_that_auto_close_forgot_is_found_in_the_rows(transfer, mssql, duck, refusal):
    shop.fill_dense(mssql)
    mssql.controls.reopen()
    transfer.interrupt(mssql, duck, *shop.CHUNKS)
    mssql.run("UPDATE dense SET n = 99 WHERE id = 5")
    mssql.controls.reopen()
    assert "different: id = 5" in refusal("source-changed")


@pytest.mark.parametrize("counted", [False, True])
def test_truncate_is_refused_whether_or_not_it_is_counted(mssql, halt, refusal, counted):
    mssql.controls.counts_truncate = counted
    halt()
    mssql.run("TRUNCATE TABLE dense")
    assert ("last update" in refusal("source-changed")) == counted


def test_a_write_while_collection_is_off_is_found_in_the_rows(mssql, halt, refusal):
    halt()
    mssql.controls.counts_updates = False
    mssql.run("DELETE FROM dense WHERE id = 5")
    assert "extra: id = 5" in refusal("source-changed")


def test_a_login_that_cannot_see_the_timestamps_is_judged_by_the_rows(
    transfer, mssql, halt, refusal
):
    halt(source=mssql.url_denied("VIEW SERVER STATE", "VIEW ANY DATABASE"))
    assert transfer("resume", "job", "--check", "--json").json["safe"]
    mssql.run("UPDATE dense SET n = 99 WHERE id = 5")
    assert "different: id = 5" in refusal("source-changed")
    mssql.simulator.restart()
    refusal("source-restarted")


@pytest.mark.parametrize("at_commit", [False, True])
def test_a_write_that_commits_after_the_snapshot_is_refused(
    transfer, mssql, duck, refusal, at_commit
):
    mssql.controls.counts_at_commit = at_commit
    shop.fill_dense(mssql)
    with mssql.connect() as writer:
        writer.execute("BEGIN TRANSACTION; UPDATE dense SET n = 99 WHERE id = 5")
        transfer.interrupt(mssql, duck, *shop.CHUNKS)
        writer.execute("COMMIT TRANSACTION")
    assert ("last update" in refusal("source-changed")) == at_commit


@pytest.mark.parametrize("at_commit", [False, True])
def test_a_write_that_was_rolled_back_leaves_nothing_to_repair(
    transfer, mssql, duck, halt, at_commit
):
    mssql.controls.counts_at_commit = at_commit
    halt()
    mssql.run("BEGIN TRANSACTION; DELETE FROM dense; ROLLBACK TRANSACTION")
    transfer("resume", "job", "--check", expect=0 if at_commit else 3)
    assert transfer("resume", "job", "--repair", "--json").json["attempt"]["rows"] == 400
    assert duck.contents() == mssql.contents()


@pytest.mark.parametrize(("new_fork", "code"), [(True, "replaced"), (False, "changed")])
def test_a_restored_database_is_refused(transfer, mssql, duck, refusal, new_fork, code):
    shop.fill_dense(mssql)
    mssql.controls.back_up()
    mssql.run("UPDATE dense SET n = 99 WHERE id = 5")
    mssql.controls.reopen()
    transfer.interrupt(mssql, duck, *shop.CHUNKS)
    mssql.controls.restore(new_fork)
    refusal(f"source-{code}")


def test_a_staged_job_resumes_whatever_the_source_did(transfer, mssql, duck, halt):
    halt("--staged")
    extracted = mssql.contents()
    mssql.run("TRUNCATE TABLE dense")
    mssql.simulator.restart()
    transfer("resume", "job")
    assert duck.contents() == extracted
