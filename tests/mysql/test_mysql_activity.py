"""Writes that have not committed: a cutover and a watermark see them, or know that they cannot."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.engines.mysql import Mysql, mysql_server_class
from tests.mysql.following import Following
from tests.support.command import start_line
from tests.support.servers import wait_for
from transfer.errors import Hidden

LOG = ("--capture", "log")
BY_TIME = ("--capture", "watermark", "--watermark", "at", "--round-seconds", 0.05)
CUTOVER = ("cutover", "job", "--quiet-seconds", 0, "--json")


@pytest.fixture
def source(mysql, transfer):
    transfer.environment["TRANSFER_SOURCE_PASSWORD"] = "secret"
    mysql.run("CREATE TABLE t (id int PRIMARY KEY, at datetime(6), n int, KEY (n))")
    mysql.run("INSERT INTO t VALUES (1, NOW(6), 0)")
    yield mysql
    # A job that starts in a file with an XA commit would compare its tables once.
    mysql.run("FLUSH BINARY LOGS")


def follow(transfer, source, target, *arguments):
    runner = transfer.follow(*start_line(source, target, *BY_TIME, "--follow", *arguments))
    settle(transfer)
    return runner


def settle(transfer):
    """Until the last round has gone by its marks alone."""
    last = "SELECT compared, position LIKE '%t.at = %' FROM rounds ORDER BY number DESC LIMIT 1"
    wait_for(lambda: transfer.tracked(last) == [("{}", 1)])


def later_rows_arrive(source, target, *ids):
    for number in ids:
        source.run(f"INSERT INTO t VALUES ({number}, NOW(6), 0)")
        arrives(target, number)


def arrives(target, number):
    wait_for(lambda: target.run(f"SELECT 1 FROM t WHERE id = {number}"), seconds=30)


def test_a_cutover_that_cannot_see_an_open_transaction_gives_the_grant(transfer, source, duck):
    _, url = source.user(f"SELECT ON {source.name}.*", source.log_grant)
    transfer.start(url, duck, *LOG)
    with source.connect() as slow:
        slow.begin()
        slow.query("INSERT INTO t SET id = 2")
        [grant] = re.findall("GRANT PROCESS .*;", transfer(*CUTOVER, expect=1).json["remedy"])
        source.run(grant)
        refusal = transfer(*CUTOVER, expect=3)
        assert f"connection {slow.thread_id()} (root)" in refusal.out
        slow.commit()
    transfer(*CUTOVER)
    assert duck.contents() == source.contents()


def test_a_cutover_sees_writers_from_elsewhere_if_they_write_to_its_tables(
    transfer, source, other_mysql, duck
):
    other_mysql.run("CREATE TABLE own (id int)")
    transfer.start(source.reader("log"), duck, *LOG)
    with other_mysql.connect() as far:
        far.begin()
        far.query(f"UPDATE {source.name}.t SET at = NULL")
        assert transfer(*CUTOVER, expect=3).codes == ["still-writing"]
        far.commit()
        for sql in ("START 'x'", "END 'x'", "PREPARE 'x'"):
            far.query(f"XA {sql}")
            if "START" in sql:
                far.query(f"INSERT INTO {source.name}.t SET id = 2")
    try:
        assert transfer(*CUTOVER, expect=3).codes == ["still-writing"]
    finally:
        source.run("XA COMMIT 'x'")
    with other_mysql.connect() as far:
        far.begin()
        far.query("INSERT INTO own VALUES (1)")
        transfer(*CUTOVER)
    assert duck.contents() == source.contents()


def test_tables_that_have_no_transactions_can_be_cut_over(transfer, mysql, duck):
    mysql.run("CREATE TABLE t (id int PRIMARY KEY) ENGINE = MyISAM", "INSERT INTO t VALUES (1)")
    transfer.start(mysql, duck, *LOG, "--locking", "update-lock")
    mysql.run("INSERT INTO t VALUES (2)")
    transfer(*CUTOVER)
    assert duck.contents() == mysql.contents()


def test_a_watermark_without_the_grant_misses_no_late_commit(transfer, source, other_mysql):
    transfer.follow(*start_line(source.reader(), other_mysql, *BY_TIME, "--follow"))
    with source.connect() as slow:
        slow.begin()
        slow.query("INSERT INTO t VALUES (2, NOW(6), 0)")
        later_rows_arrive(source, other_mysql, 3, 4, 5)
        slow.commit()
    arrives(other_mysql, 2)


def test_a_watermark_waits_for_prepared_xa_and_for_a_statement_that_has_touched_nothing(
    transfer, source, other_mysql
):
    follow(transfer, source.reader("watermark"), other_mysql)
    with source.connect() as xa:
        xa.query("XA START 'x'")
        xa.query("INSERT INTO t VALUES (2, NOW(6), 0)")
        later_rows_arrive(source, other_mysql, 3, 4)
        xa.query("XA END 'x'")
        xa.query("XA PREPARE 'x'")
    try:
        later_rows_arrive(source, other_mysql, 5, 6, 7)
    finally:
        source.run("XA COMMIT 'x'")
    arrives(other_mysql, 2)

    with ThreadPoolExecutor() as pool, source.connect() as gate:
        gate.query("DO GET_LOCK(DATABASE(), 0)")
        pool.submit(source.run, "INSERT INTO t VALUES (8, NOW(6), GET_LOCK(DATABASE(), 100))")
        waiting = "SELECT 1 FROM information_schema.processlist WHERE state = 'User lock'"
        wait_for(lambda: source.run(waiting))
        later_rows_arrive(source, other_mysql, 9, 10, 11, 12)
    arrives(other_mysql, 8)


def test_a_row_from_the_future_does_not_carry_the_mark_away(transfer, source, other_mysql):
    source.run(
        "INSERT INTO t VALUES (-1, '9999-12-31', 0), (-2, NOW() + INTERVAL 1 HOUR, 0)",
        "CREATE TABLE zoned (id int PRIMARY KEY, at timestamp(6) NULL)",
        "INSERT INTO zoned VALUES (1, NOW(6)), (2, NOW() + INTERVAL 1 HOUR)",
        "CREATE TABLE days (id int PRIMARY KEY, at date)",
        "INSERT INTO days VALUES (1, CURDATE()), (2, '9999-12-31')",
    )
    runner = follow(transfer, source.reader("watermark"), other_mysql)
    source.run(*(f"INSERT INTO {table} (id, at) VALUES (3, NOW(6))" for table in source.tables()))
    wait_for(lambda: other_mysql.one("SELECT COUNT(*) FROM zoned") == 3, seconds=30)
    transfer("stop", "job")
    runner.wait()
    for table in source.tables():
        ids = f"SELECT id FROM {table}"
        assert sorted(other_mysql.run(ids)) == sorted(source.run(ids))


def test_a_watermark_notices_another_table_under_the_same_name(transfer, source, other_mysql):
    source.run("CREATE TABLE next LIKE t", "INSERT INTO next VALUES (7, '2001-01-01', 0)")
    follow(transfer, source.reader("watermark"), other_mysql, "--table", "t")
    for number in (7, 1):
        settle(transfer)
        source.run("RENAME TABLE t TO old, next TO t, old TO next")
        arrives(other_mysql, number)
        assert other_mysql.rows("t") == source.rows("t")


def test_a_replica_misses_no_late_commit_and_is_cut_over_only_once_stopped(
    transfer, own_mysql_server, other_mysql, duck, newer, tmp_path
):
    primary = Mysql(own_mysql_server)
    primary.run("CREATE TABLE t (id int PRIMARY KEY, at datetime(6), n int)")
    with closing(mysql_server_class(newer)(server_id=2)) as server:
        replica = server.replicate(primary)
        transfer.environment["TRANSFER_SOURCE_PASSWORD"] = "secret"
        url = replica.reader("log")
        runner = transfer.follow(*start_line(url, other_mysql, *BY_TIME, "--follow"))
        with primary.connect() as slow:
            slow.begin()
            slow.query("INSERT INTO t VALUES (2, NOW(6), 0)")
            later_rows_arrive(primary, other_mysql, 3, 4, 5, 6)
            slow.commit()
        arrives(other_mysql, 2)
        transfer("stop", "job")
        runner.wait()
        if not newer:
            with (
                Following(url, tmp_path).snapshot() as snapshot,
                pytest.raises(Hidden, match="whether it has caught up"),
            ):
                snapshot.require_caught_up()
            planned = transfer(
                "plan", *start_line(url, duck, *BY_TIME, name="new")[1:], "--json"
            ).json
            assert any("GRANT SLAVE MONITOR" in warning for warning in planned["warnings"])
            replica.run(*re.findall("GRANT .*;", transfer(*CUTOVER, expect=1).json["remedy"]))

        # Its own row makes the replica fail on the primary's.
        replica.run("STOP REPLICA", "INSERT INTO t VALUES (7, NOW(6), 1)")
        primary.run("INSERT INTO t VALUES (7, NOW(6), 0), (8, NOW(6), 0)")
        replica.run("START REPLICA")
        wait_for(lambda: 1062 in replica.run("SHOW REPLICA STATUS")[0])
        replica.run("STOP REPLICA")
        assert "error 1062" in transfer(*CUTOVER, expect=1).json["error"]
        replica.run("DELETE FROM t WHERE id = 7", "START REPLICA")
        arrives(replica, 8)

        replica.run("STOP REPLICA SQL_THREAD")
        primary.run("INSERT INTO t VALUES (9, NOW(6), 0)")
        end = primary.run("SHOW BINARY LOGS")[-1][1]
        wait_for(lambda: end in replica.run("SHOW REPLICA STATUS")[0])
        assert "before it had applied" in transfer(*CUTOVER, expect=1).json["error"]
        replica.run("START REPLICA")
        arrives(replica, 9)

        replica.run(*re.findall("STOP .*;", transfer(*CUTOVER, expect=1).json["remedy"]))
        transfer(*CUTOVER)
    assert other_mysql.contents() == primary.contents()
