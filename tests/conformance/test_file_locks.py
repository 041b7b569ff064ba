"""A process loses its locks on a file when it closes any descriptor of it, by whatever library."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import duckdb
import pytest

from tests.support import shop
from tests.support.command import start_line
from transfer import api
from transfer.engines.contracts.base import Options
from transfer.engines.registry import source_for, target_for
from transfer.errors import Blocked
from transfer.job.urls import resolve
from transfer.model.plan import Locking

TRY_LOCK = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


def is_locked(path):
    tried = subprocess.run([sys.executable, "-S", "-c", TRY_LOCK, path], capture_output=True)
    return b"BlockingIOError" in tried.stderr


def opened(role, url, scratch):
    scratch.mkdir(exist_ok=True)
    engine_for = source_for if role == "source" else target_for
    return engine_for(resolve(role, str(url), scratch), Options(1, 1, scratch))


def test_no_other_process_can_open_a_duckdb_target_during_a_load_or_a_sync(transfer, sqlite, duck):
    shop.fill_dense(sqlite)
    for line, point in (
        (start_line(sqlite, duck, "--workers", 2, *shop.CHUNKS), "after-commit:3"),
        (("sync", "job"), "repair:1"),
    ):
        runner = transfer.spawn(*line, fail=f"{point}:freeze")
        runner.wait_until_frozen()
        with pytest.raises(duckdb.IOException, match="lock"):
            duck.connect()
        runner.thaw()
        runner.wait()
        assert duck.contents() == sqlite.contents()
        sqlite.run("UPDATE dense SET n = n + 1")


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_a_targets_lock_outlasts_what_else_the_process_does_with_the_file(
    database, engine, tmp_path
):
    file = database(engine)
    file.run("CREATE TABLE t (id integer)")
    target = opened("target", file.url, tmp_path / "first")
    with closing(target.connect("", write=True)) as session, session.transaction():
        session.execute("INSERT INTO t VALUES (1)")
        target.connect("", write=True).close()
        resolve("source", str(file.path), tmp_path)
        if engine == "sqlite":
            source = opened("source", file.url, tmp_path / "second")
            source.open_snapshot(list, Locking.SNAPSHOT).close()
            with target.console() as run:
                run("SELECT * FROM t")
        assert is_locked(file.path)
    assert file.run("SELECT * FROM t") == [(1,)]


def test_a_second_job_in_the_process_waits_for_a_duckdb_file_under_any_name(duck, tmp_path):
    duck.run("CREATE TABLE t (id integer)")
    os.link(duck.path, tmp_path / "link.duckdb")
    with closing(opened("target", duck.url, tmp_path / "first").connect("", write=True)):
        for path in (duck.path, tmp_path / "link.duckdb"):
            with pytest.raises(Blocked):
                opened("target", path, tmp_path / "second").connect("", write=True)
        assert is_locked(duck.path)


def test_the_locks_of_a_program_that_calls_the_api_are_kept(sqlite, duck, tmp_path, monkeypatch):
    monkeypatch.setenv("TRANSFER_HOME", str(tmp_path / "home"))
    sqlite.run("PRAGMA journal_mode = WAL")
    shop.fill_dense(sqlite)
    with sqlite.connect() as own:
        own.execute("UPDATE dense SET n = 7")
        api.start({"name": "job", "from": str(sqlite.path), "to": duck.url})
        with pytest.raises(Blocked):
            opened("target", sqlite.url, tmp_path / "scratch").connect("", write=True)
        assert is_locked(sqlite.path) and is_locked(f"{sqlite.path}-shm")
    assert duck.contents() == sqlite.contents()


def test_two_jobs_in_one_process_share_a_sqlite_source(database, sqlite, tmp_path, monkeypatch):
    monkeypatch.setenv("TRANSFER_HOME", str(tmp_path / "home"))
    sqlite.run("PRAGMA journal_mode = WAL")
    shop.fill_dense(sqlite)
    targets = [database("sqlite"), database("duckdb")]
    jobs = [{"name": f"job{n}", "from": sqlite.url, "to": t.url} for n, t in enumerate(targets)]
    source = opened("source", sqlite.url, tmp_path / "scratch")
    with closing(source.open_snapshot(list, Locking.SNAPSHOT)), ThreadPoolExecutor() as pool:
        list(pool.map(api.start, jobs))
        assert is_locked(sqlite.path) and is_locked(f"{sqlite.path}-shm")
    assert [target.contents() for target in targets] == [sqlite.contents()] * 2


def test_the_tracking_database_keeps_its_lock_when_it_is_the_source(transfer, duck):
    tracking = transfer.home / "tracking.sqlite"
    line = start_line(tracking, duck, "--table", "alembic_version")
    runner = transfer.spawn(*line, fail="finalize:1:freeze")
    runner.wait_until_frozen()
    assert is_locked(tracking)
    runner.thaw()
    runner.wait()
    assert duck.run("FROM alembic_version") == transfer.tracked("SELECT * FROM alembic_version")
