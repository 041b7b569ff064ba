"""Dropped connections, restarts, and runners that were frozen and replaced."""

import shutil
import signal
from contextlib import closing

import pytest

from tests.support import shop
from tests.support.command import KILLED, start_line
from tests.support.databases import Postgres
from tests.support.servers import wait_for
from transfer.engines.contracts.base import Options
from transfer.engines.postgres.target import PostgresTarget
from transfer.job.urls import resolve
from transfer.ledger.ledger import Ledger
from transfer.safety.reasons import Refused

SLOWLY = ("--chunk-rows", 20, "--max-rows-per-second", 300)


def cut_connections(database, condition="true"):
    return database.one(
        "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity"
        f" WHERE datname = current_database() AND pid <> pg_backend_pid() AND {condition}"
    )


@pytest.mark.parametrize("into", ["duckdb", "postgres"])
def test_a_source_cut_in_mid_result_loses_no_rows(transfer, postgres, database, into):
    target = database(into)
    postgres.run("CREATE TABLE t AS SELECT generate_series(1, 1500000) AS id, 'some text' AS s")
    runner = transfer.spawn(*start_line(postgres, target, "--chunk-rows", 10**7))
    wait_for(
        lambda: postgres.one(
            "SELECT count(*) FROM pg_stat_progress_copy WHERE tuples_processed > 0"
        )
    )
    assert cut_connections(postgres, "query LIKE 'COPY%'")
    assert "Trying again" in runner.wait().err
    assert target.run("SELECT count(*), count(DISTINCT id) FROM t") == [(1_500_000, 1_500_000)]


def test_a_lost_view_is_never_replaced_silently(transfer, postgres, duck):
    shop.fill_dense(postgres)
    runner = transfer.start_in_background(postgres, duck, *SLOWLY, "--json")
    postgres.run("UPDATE dense SET n = -1")
    cut_connections(postgres)
    assert runner.wait(3).codes == ["source-changed"]
    assert duck.one("SELECT count(*) FROM dense WHERE n = -1") == 0
    assert transfer.status()["state"] == "failed"


def test_trouble_in_the_target_keeps_the_view(transfer, postgres, other_postgres):
    shop.fill_dense(postgres)
    moment = postgres.contents()
    runner = transfer.start_in_background(postgres, other_postgres, *SLOWLY)
    postgres.run("UPDATE dense SET n = -1")
    cut_connections(other_postgres)
    assert "Trying again" in runner.wait().err
    assert other_postgres.contents() == moment


def test_a_crash_of_source_target_and_tracking_server_is_ridden_out(transfer, own_postgres_server):
    source, target, tracking = (Postgres(own_postgres_server) for _ in range(3))
    transfer.environment["TRANSFER_TRACKING"] = tracking.url
    shop.fill_dense(source)
    runner = transfer.start_in_background(source, target, *SLOWLY)
    own_postgres_server.stop("immediate")
    wait_for(lambda: runner.err.count("Trying again") > 1)
    own_postgres_server.start()
    runner.wait()
    assert target.contents() == source.contents()
    assert (transfer.status()["state"], transfer.status()["rows"]) == ("completed", shop.ROWS)


def test_an_outage_that_lasts_is_a_failure_that_keeps_the_progress(
    transfer, own_postgres_server, duck
):
    source = Postgres(own_postgres_server)
    shop.fill_dense(source)
    runner = transfer.start_in_background(source, duck, *SLOWLY, "--retry-seconds", 1)
    own_postgres_server.stop()
    assert "Cannot connect to the source" in runner.wait(1).err
    kept = transfer.status()["rows"]
    own_postgres_server.start()
    report = transfer("resume", "job", "--json", "--max-rows-per-second", 0).json
    assert report["attempt"]["rows"] == shop.ROWS - kept
    assert duck.contents() == source.contents()


@pytest.mark.parametrize("point", ["before-fence:3", "before-commit:3", "after-commit:3"])
def test_a_frozen_runner_that_was_replaced_commits_nothing(transfer, sqlite, postgres, point):
    shop.fill_dense(sqlite)
    line = start_line(sqlite, postgres, *shop.CHUNKS, "--workers", 1, "--json")
    frozen = transfer.spawn(*line, fail=f"{point}:freeze")
    frozen.wait_until_frozen()
    assert transfer("resume", "job", "--json", expect=3).codes == ["already-running"]

    # As if from another machine, which has the job but cannot see this one's lock.
    elsewhere = transfer.folder / "elsewhere"
    shutil.copytree(transfer.home, elsewhere, ignore=shutil.ignore_patterns("*-shm"))
    moved = {"TRANSFER_HOME": str(elsewhere)}
    transfer("resume", "job", env=moved, fail="after-commit", expect=KILLED)
    before = postgres.everything()
    frozen.signal(signal.SIGCONT)
    assert frozen.wait(3).codes == ["already-running"]
    assert postgres.everything() == before
    transfer("resume", "job", env=moved)
    assert postgres.contents() == sqlite.contents()


@pytest.fixture
def ledgers(transfer, sqlite, postgres, tmp_path):
    """Two connections to one run's ledger, none of which is ever evicted."""
    shop.fill_dense(sqlite)
    transfer.interrupt(sqlite, postgres, *shop.CHUNKS)
    run = postgres.one("SELECT run FROM _transfer_runs")
    target = PostgresTarget(resolve("target", postgres.url, tmp_path), Options(1, 1, tmp_path))
    with (
        closing(target.connect(run, True)) as a,
        closing(target.connect(run, True)) as b,
    ):
        yield a, Ledger(a, run), Ledger(b, run)


def test_the_epoch_alone_keeps_a_replaced_runner_out(postgres, ledgers):
    session, old, new = ledgers
    with pytest.raises(Refused, match="already-running"), old.fenced(1):
        session.execute("INSERT INTO dense VALUES (999, 0, 'late')")
        assert new.take_over(new.state(), "new") == 2
    assert postgres.one("SELECT count(*) FROM dense WHERE id = 999") == 0


def test_a_checked_commit_holds_off_a_takeover_but_not_other_workers(ledgers):
    _, worker, other = ledgers
    outcomes = []

    def between_check_and_commit():
        with other.fenced(1):
            outcomes.append("another worker committed")
        with pytest.raises(Refused, match="already-running"):
            other.take_over(other.state(), "new")
        outcomes.append("the takeover timed out")

    with worker.fenced(1, between_check_and_commit):
        pass
    assert len(outcomes) == 2


def test_a_kill_during_the_key_build_resumes(transfer, sqlite, postgres):
    shop.fill(sqlite)
    transfer.start(sqlite, postgres, fail="finalize:4", expect=KILLED)
    transfer("resume", "job")
    assert {table: postgres.key(table) for table in shop.KEYS} == shop.KEYS


def test_two_jobs_that_start_at_once_cannot_share_a_table(transfer, sqlite, postgres):
    shop.fill_dense(sqlite)
    slow = transfer.spawn(
        *start_line(sqlite, postgres, "--json", name="slow"), fail="plan:1:freeze"
    )
    slow.wait_until_frozen()
    transfer.start(sqlite, postgres)
    slow.signal(signal.SIGCONT)
    assert slow.wait(3).codes == ["table-owned"]
    assert postgres.contents() == sqlite.contents()


def test_rows_that_another_runner_commits_during_the_check_are_not_blamed_on_the_source(
    transfer, postgres, other_postgres
):
    shop.fill_dense(postgres)
    transfer.interrupt(postgres, other_postgres, *shop.CHUNKS)
    # The cheap proof then fails, and the rows are compared.
    postgres.run("UPDATE dense SET n = n")
    with postgres.connect() as blocker, blocker.transaction():
        blocker.execute("LOCK TABLE dense")
        checking = transfer.spawn("resume", "job", "--json")
        wait_for(
            lambda: postgres.one(
                "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'dense'::regclass"
            )
        )
        other_postgres.run(
            "UPDATE _transfer_runs SET epoch = epoch + 1", "INSERT INTO dense VALUES (999, 0, '')"
        )
    assert checking.wait(3).codes == ["already-running"]
