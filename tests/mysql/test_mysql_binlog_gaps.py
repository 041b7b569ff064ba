"""A log that was purged, begun again, filtered or replaced by a replica's never hides a change."""

import shutil
from contextlib import closing, suppress

import pytest

from tests.engines.mysql import Mysql, mysql_server_class, numbers
from tests.mysql.following import Following, keys
from tests.support.servers import wait_for
from transfer.errors import Failed, Transient
from transfer.safety.reasons import Refused


def refusal(feed):
    """A stream that was open may break off first, upon which the runner starts again."""
    with pytest.raises(Refused) as caught:
        with suppress(Transient):
            feed.round()
        feed.feed.close()
        feed.round()
    [reason] = caught.value.reasons
    return reason.code


def inserts(*numbers):
    return [f"INSERT INTO t VALUES ({number})" for number in numbers]


@pytest.fixture
def own(own_mysql_server):
    database = Mysql(own_mysql_server)
    database.run("CREATE TABLE t (id int PRIMARY KEY)")
    return database


def test_purges_crashes_resets_and_restores(own, following):
    server, feed = own.server, following(own)
    origins = ["server_id = 9", "gtid_domain_id = 3", "server_id = 5", "server_id = 1"]
    for origin in origins if own.is_mariadb else ["gtid_next = 'AUTOMATIC:tag'"]:
        own.run(f"SET {origin}", *inserts(1), "DELETE FROM t")
    feed.round()
    feed.feed.close()
    own.run("FLUSH BINARY LOGS", *inserts(2))
    server.purge()
    assert feed.round().found == {"t": keys(2)}, "nothing unread was purged"

    own.run(*inserts(3))
    server.kill()
    server.start()
    own.run(*inserts(4))
    feed.feed.close()
    assert feed.round().found == {"t": keys(3, 4)}

    feed.feed.close()
    own.run(*inserts(5), "FLUSH BINARY LOGS")
    server.purge()
    assert refusal(feed) == "log-gone"
    own.run(server.reset_log)
    assert refusal(feed) == "source-replaced"

    # The same offsets and GTIDs come round again, with other transactions at them.
    feed.position = None
    own.run(*inserts(6))
    feed.round()
    # A first position in MySQL's log is known by its file's header, whose time is in whole seconds.
    own.run("DO SLEEP(1.1)")
    own.run(server.reset_log, *inserts(7, 8))
    assert refusal(feed) == "source-replaced"

    server.stop()
    data, backup = server.folder / "data", server.folder / "backup"
    shutil.copytree(data, backup)
    server.start()
    own.run(*inserts(10))
    feed.position = None
    feed.feed.close()
    feed.round()
    feed.feed.close()
    own.run("DO SLEEP(1.1)")
    server.kill()
    shutil.rmtree(data)
    backup.rename(data)
    server.start()
    assert refusal(feed) == "source-replaced"
    own.run(f"INSERT INTO t SELECT seq + 99 FROM {numbers(100)}")
    assert refusal(feed) == "source-replaced"


def test_the_survey_gives_every_setting_and_grant_at_once(own, tmp_path):
    def unmet(url):
        feed = Following(url, tmp_path)
        with closing(feed.feed):
            return "\n".join(
                f"{each.message} {each.remedy}" for each in feed.check_requirements().unmet
            )

    assert unmet(own.url) == ""
    for part in own.log_grant.removesuffix(" ON *.*").split(", "):
        account, url = own.user(f"SELECT ON {own.name}.*", f"{part} ON *.*")
        assert f"GRANT {own.log_grant} TO {account};" in unmet(url)

    own.server.stop()
    own.server.start("--binlog-format=MIXED", f"--binlog-do-db={own.name}", "--binlog-ignore-db=x")
    said = unmet(own.url)
    assert "SET GLOBAL binlog_format = 'ROW';" in said
    assert f"binlog_do_db = {own.name}, binlog_ignore_db = x" in said
    feed = Following(own.url, tmp_path)
    with closing(feed.feed), pytest.raises(Failed, match="filters its binary log"):
        feed.round()

    own.server.stop()
    own.server.start("--skip-log-bin")
    assert "keeps no binary log" in unmet(own.url)


@pytest.mark.newer_only
def test_the_steps_that_the_survey_gives_turn_gtids_on(own, tmp_path):
    own.server.stop()
    own.server.start("--gtid-mode=OFF", "--enforce-gtid-consistency=OFF")
    feed = Following(own.url, tmp_path)
    with closing(feed.feed):
        [unmet] = feed.check_requirements().unmet
        own.run(*inserts(1), *unmet.remedy.splitlines()[1:])
        assert feed.check_requirements().unmet == []
        feed.round()
        own.run(*inserts(2))
        assert feed.round().found == {"t": keys(2)}


@pytest.mark.newer_only
def test_a_promoted_mysql_replica_goes_on_by_gtid_or_is_refused(own, following, tmp_path):
    with closing(mysql_server_class(True)(server_id=2)) as server:
        feed = following(own)
        early = feed.position
        own.run(*inserts(1, 2))
        replica = server.replicate(own)
        replica.run("STOP REPLICA", *inserts(4))
        own.run(*inserts(3))
        feed.round()
        on_replica = Following(replica.url, tmp_path)
        on_replica.position = feed.position
        assert refusal(on_replica) == "source-replaced", "it never got the third row"
        on_replica.position = early
        named = on_replica.round()
        assert (named.found, named.compared) == ({"t": keys(1, 2, 4)}, {})
        on_replica.feed.close()

        server.stop()
        server.start("--log-replica-updates=OFF")
        limited = Following(replica.reader("log"), tmp_path)
        with closing(limited.feed):
            [unmet] = limited.check_requirements().unmet
        assert "log_slave_updates" in unmet.remedy


@pytest.mark.older_only
def test_a_promoted_replica_is_compared_or_refused(own, following, tmp_path):
    with closing(mysql_server_class(False)(server_id=2)) as server:
        feed = following(own)
        replica = server.replicate(own)
        on_replica = Following(replica.url, tmp_path)
        [unmet] = on_replica.check_requirements().unmet
        assert "log_slave_updates" in unmet.remedy

        on_replica.round()
        own.run(*inserts(1))
        feed.round()
        early = feed.position
        own.run(*inserts(2))
        wait_for(lambda: replica.one("SELECT COUNT(*) FROM t") == 2)
        replica.run("STOP SLAVE")
        assert on_replica.feed.has_changes()
        assert refusal(on_replica) == "log-gone"

        own.run(*inserts(3))
        feed.round()
        replica.run(*inserts(4, 5))
        on_replica.position = feed.position
        assert refusal(on_replica) == "source-replaced", "it never got the third row"
        on_replica.position = early
        assert set(on_replica.round().compared) == {"t"}
        replica.run(*inserts(6))
        assert on_replica.round().found == {"t": keys(6)}
        on_replica.feed.close()
