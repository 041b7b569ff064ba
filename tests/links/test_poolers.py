"""Through pgbouncer, where the server's sessions are shared with the application."""

from contextlib import ExitStack

import psycopg
import pytest

from tests.links.relay import IMPATIENT
from tests.links.sessions import fill, sessions

LEFT = """
    SELECT name FROM pg_settings WHERE source = 'session'
      AND name NOT IN ('application_name', 'DateStyle')
    UNION ALL SELECT statement FROM pg_prepared_statements
    UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
    UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""
# Each would change or hide a value if the product's own setting did not reach that transaction.
HOSTILE = (
    "extra_float_digits = -5",
    "IntervalStyle = sql_standard",
    "bytea_output = escape",
    "synchronous_commit = off",
    "idle_in_transaction_session_timeout = '1min'",
)


def left_in(pool, database):
    """Holds every session of the pool at once, and asks each what has been done to it."""
    left, count = [], len(sessions(database))
    with ExitStack() as held:
        for _ in range(count):
            connection = held.enter_context(psycopg.connect(pool.url(database)))
            left += connection.execute(LEFT).fetchall()
    return left


@pytest.mark.both_versions
@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_a_copy_through_a_pooler_is_exact_and_leaves_nothing_in_its_sessions(
    transfer, postgres, other_postgres, pooler, mode
):
    for number in range(10):
        postgres.run(f"""
            CREATE TABLE t{number} (id int PRIMARY KEY, f float8[], i interval, b bytea[], s text);
            INSERT INTO t{number} SELECT n, ARRAY[n / 7.0], n * interval '-1 day 1 s',
                ARRAY['\\x00ff'::bytea], 'a\\b'
            FROM generate_series(1, 50) n;
            CREATE INDEX ON t{number} (s)""")
    postgres.run("CREATE TABLE keyless AS SELECT NULLIF(n, 1) AS n FROM generate_series(1, 9) n")
    for each in (postgres, other_postgres):
        each.run(*(f"ALTER DATABASE {each.name} SET {setting}" for setting in HOSTILE))
    pool = pooler(mode)
    job = transfer.folder / "job.toml"
    job.write_text(
        f"from = '{pool.url(postgres)}'\nto = '{pool.url(other_postgres)}'\nchunk_rows = 20\n"
        "[[after]]\nsql = 'VACUUM t0'\n[map.t1]\ncompute.twice = 'id * 2'\n"
    )
    transfer("start", job)
    postgres.run("UPDATE t0 SET f = ARRAY[pi()]", "DELETE FROM keyless WHERE n IS NULL")
    transfer("sync", "job")
    other_postgres.run("ALTER TABLE t1 DROP twice")
    for table in postgres.tables():
        exact = ("SET extra_float_digits = 3", f"SELECT t::text FROM {table} t ORDER BY 1")
        assert other_postgres.run(*exact) == postgres.run(*exact)
    assert sessions(other_postgres)
    assert left_in(pool, postgres) == left_in(pool, other_postgres) == []


def test_a_long_statement_behind_a_pooler_is_left_alone(transfer, sqlite, postgres, pooler):
    fill(sqlite, 10)
    postgres.url = pooler("transaction").url(postgres)
    job = transfer.job_file(sqlite, postgres, "[[after]]\nsql = 'SELECT pg_sleep(7)'")
    transfer("start", job, env=IMPATIENT)
    assert postgres.contents() == sqlite.contents()


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_a_pool_with_fewer_sessions_than_workers_is_enough(transfer, postgres, duck, pooler, mode):
    fill(postgres, 600)
    url = pooler(mode, "default_pool_size = 3").url(postgres)
    transfer.start(url, duck, "--workers", 6, "--chunk-rows", 50, env=IMPATIENT)
    assert duck.contents() == postgres.contents()


def test_a_silent_link_to_a_pooler_gives_its_session_back(
    transfer, postgres, duck, pooler, relay_to
):
    fill(postgres)
    relay = relay_to(pooler("transaction").url(postgres))
    relay.silence_at(b"TO STDOUT", after=200_000)
    assert "has been silent" in transfer.start(relay, duck, env=IMPATIENT).err
    assert duck.contents() == postgres.contents()
    postgres.run("BEGIN", "LOCK TABLE t NOWAIT", "COMMIT")


def test_what_cannot_work_through_a_pooler_is_said_at_once(transfer, postgres, duck, pooler):
    fill(postgres, 10)
    url = pooler("statement").url(postgres)
    assert "pool_mode" in transfer.start(url, duck, name="one", expect=1).err
    url = pooler("session").url(postgres)
    failed = transfer.start(url, duck, "--capture", "log", name="two", expect=1).err
    assert "server's own address" in failed
    transfer.start(postgres, duck, "--capture", "log")
    assert duck.contents() == postgres.contents()


def test_a_tracking_database_behind_a_pooler_keeps_one_runner_to_a_job(
    transfer, sqlite, duck, postgres, pooler
):
    fill(sqlite, 600)
    pool = pooler("transaction", "ignore_startup_parameters = options")
    transfer.environment["TRANSFER_TRACKING"] = pool.url(postgres)
    slowly = ("--chunk-rows", 20, "--max-rows-per-second", 20)
    runner = transfer.start_in_background(sqlite, duck, *slowly)
    assert transfer("resume", "job", "--json", expect=3).codes == ["already-running"]
    transfer("stop", "job")
    runner.wait(4)
    transfer("resume", "job", "--max-rows-per-second", 0)
    assert duck.contents() == sqlite.contents()
    assert left_in(pool, postgres) == []
