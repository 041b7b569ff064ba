"""Servers that have little room, or that will not take writes for a while."""

import pytest
from sqlalchemy import make_url

from tests.links.relay import IMPATIENT
from tests.links.sessions import fill, sessions
from tests.support.command import start_line
from tests.support.databases import Postgres
from tests.support.servers import wait_for

ENGINES = ["postgres", "mysql"]


def limited(database, most):
    """The URL of a login that owns everything there, and may have only so many connections."""
    if isinstance(database, Postgres):
        name, url = database.role()
        database.run(
            f"ALTER ROLE {name} CONNECTION LIMIT {most}",
            f"GRANT pg_read_all_data TO {name}",
            f"GRANT ALL ON SCHEMA public TO {name}",
        )
        return url
    account, url = database.user(f"ALL ON {database.name}.*")
    database.run(f"ALTER USER {account} WITH MAX_USER_CONNECTIONS {most}")
    return url


@pytest.mark.both_versions
@pytest.mark.parametrize("engine", ENGINES)
def test_three_connections_are_enough_to_load_finalize_compare_and_repair(
    transfer, database, engine
):
    source, target = database(engine), database(engine)
    fill(source, 600)
    for number in range(4):
        source.run(
            f"CREATE TABLE u{number} (id int PRIMARY KEY, n int)",
            f"INSERT INTO u{number} SELECT id, id FROM t",
            f"CREATE INDEX by_n{number} ON u{number} (n)",
        )
    urls = limited(source, 3), limited(target, 3)
    passwords = {"TRANSFER_SOURCE_PASSWORD": "secret", "TRANSFER_TARGET_PASSWORD": "secret"}
    transfer.environment |= passwords
    transfer.start(*urls, "--workers", 6, "--chunk-rows", 100)
    assert target.contents() == source.contents()
    assert target.key("u3") == ["id"]
    source.run("UPDATE t SET s = 'new' WHERE id % 100 = 0")
    transfer("verify", "job", expect=5)
    transfer("sync", "job")
    assert target.contents() == source.contents()


@pytest.mark.both_versions
@pytest.mark.parametrize("engine", ENGINES)
def test_a_feed_works_within_a_limit(transfer, database, duck, engine):
    source = database(engine)
    fill(source, 600)
    url = limited(source, 3)
    user = make_url(url).username
    if engine == "postgres":
        source.run(
            f"ALTER ROLE {user} REPLICATION",
            f"ALTER TABLE t OWNER TO {user}",
            f"GRANT CREATE ON DATABASE {source.name} TO {user}",
        )
    else:
        source.run(f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}")
    transfer.environment["TRANSFER_SOURCE_PASSWORD"] = "secret"
    transfer.start(
        url, duck, "--capture", "log", "--retry-seconds", 10, "--workers", 6, "--chunk-rows", 100
    )
    source.run("UPDATE t SET s = 'new' WHERE id % 100 = 0")
    transfer("sync", "job")
    assert duck.contents() == source.contents()


def test_a_load_with_a_feed_gives_up_where_there_is_never_room(transfer, postgres, database):
    # A worker asks over a second connection which characters the target can hold.
    target = database("postgres", options="ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    postgres.run("CREATE TABLE t (id int PRIMARY KEY, s text); INSERT INTO t VALUES (1, 'é')")
    transfer.environment["TRANSFER_TARGET_PASSWORD"] = "secret"
    url = limited(target, 2)
    failed = transfer.start(postgres, url, "--capture", "log", "--retry-seconds", 2, expect=1)
    assert "job: load" in failed.err
    assert "too many connections" in failed.err


def test_two_databases_that_share_a_limit_are_copied_by_one_worker(
    transfer, postgres, other_postgres
):
    fill(postgres, 600)
    url = limited(postgres, 4)
    other_postgres.run("GRANT ALL ON SCHEMA public TO public")
    into = url.replace(postgres.name, other_postgres.name)
    transfer.start(url, into, "--workers", 6, "--chunk-rows", 100)
    assert other_postgres.contents() == postgres.contents()


def slow_to_commit(target):
    """A table whose rows take longer to go in than a silent link is waited for."""
    target.run(
        "CREATE FUNCTION slowly(id int) RETURNS bool LANGUAGE sql"
        " RETURN id <> 0 OR pg_sleep(7)::text = ''",
        "CREATE TABLE t (id int PRIMARY KEY CHECK (slowly(id)), s varchar(200))",
        "GRANT ALL ON t TO public",
    )


def test_a_long_statement_is_left_alone_where_there_is_no_room_to_ask(transfer, sqlite, postgres):
    fill(sqlite, 10)
    slow_to_commit(postgres)
    done = transfer.start(sqlite, limited(postgres, 2), "--workers", 1, env=IMPATIENT)
    assert "has been silent" not in done.err
    assert postgres.contents() == sqlite.contents()


def test_a_silent_link_is_found_where_there_is_no_room_to_ask(transfer, sqlite, postgres, relay_to):
    fill(sqlite)
    relay = relay_to(limited(postgres, 2))
    relay.silence_at(b"FROM STDIN", after=200_000)
    runner = transfer.spawn(*start_line(sqlite, relay, "--workers", 1), env=IMPATIENT)
    wait_for(lambda: runner.poll() is not None)
    assert "has been silent" in runner.wait().err
    assert postgres.contents() == sqlite.contents()
    wait_for(lambda: not sessions(postgres))


def test_a_postgres_target_that_turns_read_only_is_waited_for(transfer, sqlite, postgres):
    fill(sqlite, 600)
    slowly = ("--chunk-rows", 20, "--max-rows-per-second", 300)
    runner = transfer.start_in_background(sqlite, postgres, *slowly)
    with postgres.connect() as admin:
        admin.execute(f"ALTER DATABASE {postgres.name} SET default_transaction_read_only = on")
        admin.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        wait_for(lambda: "read-only" in runner.err)
        admin.execute(f"ALTER DATABASE {postgres.name} RESET default_transaction_read_only")
    runner.wait()
    assert postgres.contents() == sqlite.contents()


@pytest.mark.both_versions
def test_a_mysql_target_that_turns_read_only_is_waited_for(transfer, sqlite, mysql):
    fill(sqlite, 600)
    slowly = ("--chunk-rows", 20, "--max-rows-per-second", 300)
    runner = transfer.start_in_background(sqlite, limited(mysql, 20), *slowly)
    mysql.run("SET GLOBAL read_only = 1")
    try:
        wait_for(lambda: "read-only" in runner.err)
    finally:
        mysql.run("SET GLOBAL read_only = 0")
    runner.wait()
    assert mysql.contents() == sqlite.contents()
