"""Pausing, the ways of stopping, and the files that an attempt leaves."""

import time

import pytest

from tests.support import shop
from tests.support.command import KILLED, start_line

SLOWLY = ("--chunk-rows", 20, "--max-rows-per-second", 300)


@pytest.fixture
def source(postgres):
    shop.fill_dense(postgres)
    return postgres


@pytest.fixture
def target(other_postgres):
    return other_postgres


def test_a_pause_keeps_the_view_and_its_time_is_counted_apart(transfer, source, target):
    runner, then = transfer.start_in_background(source, target, *SLOWLY), source.contents()
    paused = transfer("pause", "job", "--json")
    assert (paused.json["state"], "pausing" in paused.err) == ("paused", True)
    source.run("UPDATE dense SET n = -1")
    time.sleep(0.5)
    assert target.one("SELECT count(*) FROM dense") == paused.json["rows"] < shop.ROWS

    assert transfer("resume", "job", "--json").json["state"] == "running"
    runner.wait(0)
    assert target.contents() == then
    report = transfer.status()
    attempt = report["attempt"]
    assert (attempt["number"], report["paused_seconds"] >= 0.5) == (1, True)
    assert attempt["seconds"] == pytest.approx(report["paused_seconds"] + report["working_seconds"])
    assert report["started_at"] < report["ended_at"]


@pytest.mark.parametrize("option", [("--locking", "update-lock"), ("--pause-seconds", "0.2s")])
def test_a_pause_that_lets_go_of_its_view_takes_the_verdict(transfer, source, target, option):
    runner = transfer.start_in_background(source, target, *SLOWLY, *option)
    transfer("pause", "job")
    source.run("SET lock_timeout = '20s'", "BEGIN; LOCK dense; UPDATE dense SET n = -1; COMMIT")
    transfer("resume", "job")
    assert "source-changed" in runner.wait(3).err
    assert transfer.state() == "stopped"


def test_several_are_paused_then_resumed_stopped_and_removed(transfer, source, database):
    targets = {name: database("sqlite") for name in "abc"}
    runners = {}
    for name, target in targets.items():
        runners[name] = transfer.spawn(*start_line(source, target, *SLOWLY[:3], 100, name=name))
    transfer.wait_until(
        runners["a"], lambda: {transfer.state(name) for name in "abc"} == {"running"}
    )
    assert "no job named" in transfer("pause", "a", "d", expect=2).err
    assert [job["state"] for job in transfer("pause", *"abc", "--json").json] == ["paused"] * 3

    transfer("remove", "c")
    assert [job["state"] for job in transfer("stop", *"ab", "--json").json] == ["stopped"] * 2
    assert [runner.wait(4).code for runner in runners.values()] == [4] * 3
    resumed = transfer("resume", *"ab", "--max-rows-per-second", 0, "--json").json
    assert [job["state"] for job in resumed] == ["completed"] * 2
    assert targets["a"].contents() == targets["b"].contents() == source.contents()


def test_a_script_cannot_be_paused_but_following_can(transfer, source, target):
    file = transfer.job_file(
        source, target, "capture = 'log'\nbefore.sql = 'SELECT pg_advisory_lock(1)'"
    )
    with target.connect() as holder:
        holder.execute("SELECT pg_advisory_lock(1)")
        runner = transfer.spawn("start", file, "--follow")
        transfer.wait_until(runner, lambda: transfer.tracked("SELECT 1 FROM scripts"))
        pausing = transfer.spawn("pause", "job")
        transfer.wait_until(pausing, lambda: "cannot pause yet, during a script" in pausing.err)
    pausing.wait(0)
    assert transfer.tracked("SELECT progress FROM scripts") == [("finished",)]
    assert transfer.state() == "paused"
    transfer("resume", "job")
    transfer.wait_until(runner, lambda: transfer.state() == "following")

    transfer("pause", "job")
    source.run("DELETE FROM dense WHERE id > 1")
    assert transfer("resume", "job", "--json").json["state"] == "following"
    transfer.wait_until(runner, lambda: target.contents() == source.contents())


@pytest.mark.parametrize("way", [".transfer.Stop", ".transfer.Shutdown", "--finish-tables"])
def test_a_file_or_a_flag_stops_it_after_the_chunks_or_the_tables(transfer, source, target, way):
    source.run("CREATE TABLE later AS SELECT 1 id")
    for stale in ("Stop", "Shutdown"):
        (transfer.folder / f".transfer.{stale}").touch()
    runner = transfer.start_in_background(source, target, *SLOWLY)
    if way.startswith("--"):
        transfer("stop", "job", way)
    else:
        (transfer.folder / way).touch()
    runner.wait(4)
    assert target.rows("later") == {}
    assert (target.rows("dense") == source.rows("dense")) == (way != ".transfer.Stop")
    files = {path.name for path in (transfer.home / "results/job/run-1-attempt-1").iterdir()}
    assert files == {"job.rpt", "later.err", "dense.err" if "Stop" in way else "dense.pass"}


def test_result_files_say_what_is_committed_even_after_a_kill(transfer, source, target):
    source.run('CREATE TABLE "../up" AS SELECT 1 id')
    transfer.interrupt(source, target, *shop.CHUNKS, "--results", "out")
    transfer("resume", "job", fail="after-commit:1:stop", expect=4)
    source.run("UPDATE dense SET n = -1 WHERE id = 1")
    transfer("resume", "job", expect=3)
    transfer("resume", "job", "--repair", fail="finalize", expect=KILLED)
    transfer("resume", "job")

    def read(attempt, name):
        return (transfer.folder / f"out/job/run-1-attempt-{attempt}" / name).read_text()

    assert read(1, "dense.err").splitlines() == [
        "dense: 200 rows in the target, 2 of 6 chunks committed",
        'committed  200 rows in chunks 0 to 1: from the first row up to but not including "201"',
        'remaining  chunks 2 to 5: from "201" to the last row',
    ]
    assert read(1, "job.rpt").startswith("job: crashed (run 1, attempt 1)")
    assert "300 rows in the target" in read(2, "dense.err")
    assert "[source-changed]" in read("3-refused", "job.rpt")
    assert "600 rows" in read(4, "dense.pass")
    assert "1 rows" in read(4, "..%2Fup.pass")
