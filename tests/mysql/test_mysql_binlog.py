"""Which tables the feed names, and in which round, against a real server."""

from contextlib import closing

import pytest

from tests.mysql.following import keys
from transfer.model.plan import Locking


def test_statements_name_the_tables_that_they_may_have_changed(mariadb, other_mariadb, following):
    made = ["a", "b", "c", "`é`", "`x``y`"]
    mariadb.run(*(f"CREATE TABLE {name} (id int PRIMARY KEY, v int)" for name in made))
    mariadb.run("CREATE TABLE keyless (v int)", "CREATE TABLE floats (k float PRIMARY KEY)")
    other_mariadb.run(
        "CREATE TABLE a (id int)",
        "CREATE TABLE outside (id int)",
        f"CREATE TRIGGER passes AFTER INSERT ON outside FOR EACH ROW DELETE FROM {mariadb.name}.b",
    )
    feed, every = following(mariadb), set(mariadb.tables())
    assert {name.name for name in feed.check_requirements().notes} == {"keyless", "floats"}
    replace_b = ["DROP TABLE b", "CREATE TABLE b LIKE c"]
    if mariadb.is_mariadb:
        replace_b = ["CREATE OR REPLACE TABLE b LIKE c"]
    for database, statements, expected in [
        (mariadb, ["/* a */ truncate b"], {"a", "b"}),
        (mariadb, ["/*!50000TRUNCATE*/ `é`", "TRUNCATE `x``y`"], {"é", "x`y"}),
        (mariadb, ["RENAME TABLE a TO z, c TO a, z TO c"], {"a", "c"}),
        (mariadb, ["ALTER TABLE c DROP v, ADD v1a int"], {"c"}),
        (mariadb, ["TRUNCATE /*!50000b*/"], {"b"}),
        (mariadb, replace_b, {"b", "c"}),
        (
            mariadb,
            ["ANALYZE TABLE a", "CREATE INDEX i ON a (v)", "CREATE TABLE ab (n int)"],
            {"ab"},
        ),
        (mariadb, ["DROP TABLE ab", "INSERT INTO keyless VALUES (1)"], {"keyless"}),
        (mariadb, ["INSERT INTO floats VALUES (1.1)"], {"floats"}),
        (other_mariadb, ["TRUNCATE a", "INSERT INTO a VALUES (1)"], set()),
        (other_mariadb, [f"TRUNCATE {mariadb.name} . c"], {"c"}),
        (other_mariadb, ["SET binlog_format = STATEMENT", "INSERT INTO outside VALUES (1)"], every),
    ]:
        database.run(*statements)
        named = feed.round()
        assert (set(named.compared), named.deleted) == (expected, {}), statements


def test_cascades_name_the_tables_they_reach_and_no_others(mariadb, other_mariadb, following):
    other_mariadb.run("CREATE TABLE top (note text, id int PRIMARY KEY, code char(2) UNIQUE)")
    top = f"{other_mariadb.name}.top"
    mariadb.run(
        f"CREATE TABLE middle (id int PRIMARY KEY, t int REFERENCES {top} (id) ON DELETE CASCADE)",
        "CREATE TABLE nulled (id int PRIMARY KEY, m int REFERENCES middle (id) ON DELETE SET NULL)",
        "CREATE TABLE beyond (id int PRIMARY KEY REFERENCES nulled (id) ON DELETE CASCADE)",
        f"CREATE TABLE coded (id int PRIMARY KEY, c char(2) REFERENCES {top} (code) ON UPDATE CASCADE)",
        f"CREATE TABLE plain (id int PRIMARY KEY REFERENCES {top} (id))",
    )
    feed = following(mariadb, leave_out=["middle"])
    assert {name.name for name in feed.check_requirements().notes} == {"nulled", "beyond", "coded"}
    minimal = "SET binlog_row_image = MINIMAL"
    for statements, expected in [
        ([f"INSERT INTO {top} VALUES ('', 1, 'a'), ('', 2, 'b'), ('', 3, 'c')"], set()),
        ([f"UPDATE {top} SET note = 'n'", minimal, f"UPDATE {top} SET note = 'm'"], set()),
        ([f"UPDATE {top} SET code = 'A' WHERE id = 1"], {"coded"}),
        ([minimal, f"UPDATE {top} SET code = NULL WHERE id = 1"], {"coded"}),
        ([f"DELETE FROM {top} WHERE id = 2"], {"nulled"}),
        (
            [
                f"DELETE FROM {top} WHERE id = 3",
                "ALTER TABLE middle DROP FOREIGN KEY middle_ibfk_1",
            ],
            {"nulled"},
        ),
        ([f"DELETE FROM {top}"], set()),
    ]:
        mariadb.run(*statements)
        assert set(feed.round().compared) == expected, statements

    account, url = mariadb.user(f"SELECT ON {mariadb.name}.*", mariadb.log_grant)
    limited = following(mariadb, url)
    [unmet] = limited.check_requirements().unmet
    assert f"GRANT SELECT ON `{other_mariadb.name}`.`top` TO {account};" in unmet.remedy
    assert set(limited.round().compared) == {"coded"}


@pytest.mark.older_only
def test_a_delete_that_is_logged_as_an_update_still_cascades(mariadb, following):
    mariadb.run(
        "CREATE TABLE kept (id int PRIMARY KEY) WITH SYSTEM VERSIONING",
        "CREATE TABLE under (id int PRIMARY KEY REFERENCES kept (id) ON DELETE CASCADE)",
        "INSERT INTO kept VALUES (1)",
    )
    feed = following(mariadb)
    mariadb.run("DELETE FROM kept")
    assert set(feed.round().compared) == {"under"}


def test_xa_rows_are_named_when_they_commit_in_a_later_round(mariadb, following):
    mariadb.run("CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE keyless (v int)")

    def prepare(name, *statements):
        connection = mariadb.connect()
        for sql in (f"XA START {name}", *statements, f"XA END {name}", f"XA PREPARE {name}"):
            connection.query(sql)
        return closing(connection)

    with prepare("'early'", "INSERT INTO t VALUES (9)") as early:
        feed = following(mariadb)
        with (
            prepare(
                "x'ff00', 'b', 7", "INSERT INTO t VALUES (1)", "INSERT keyless SET v = 1"
            ) as kept,
            prepare("'undone'", "INSERT INTO t VALUES (2)") as undone,
        ):
            named = feed.round()
            assert (named.found, named.transactions) == ({"t": keys()}, 0)
            undone.query("XA ROLLBACK 'undone'")
            assert feed.round().deleted == {}
            feed.feed.close()
            kept.query("XA COMMIT x'ff00', 'b', 7")
        named = feed.round()
        assert (named.found, set(named.compared)) == ({"t": keys(1)}, {"keyless"})
        if mariadb.is_mariadb:
            # Once more, in case that view came between the commit's logging and its taking effect.
            assert feed.feed.has_changes()
            assert feed.round().found == {"t": keys(1)}
        assert feed.round().deleted == {}
        early.query("XA COMMIT 'early'")
    assert set(feed.round().compared) == {"t", "keyless"}
    mariadb.run("FLUSH BINARY LOGS")


def test_what_the_view_cannot_see_is_met_in_the_next_round(mariadb, following):
    mariadb.run("CREATE TABLE t (id int PRIMARY KEY)")
    feed = following(mariadb)
    mariadb.run("INSERT INTO t VALUES (1)")
    with feed.view() as view:
        mariadb.run("INSERT INTO t VALUES (2)")
        assert feed.round_under(view).found == {"t": keys(1)}
    assert feed.feed.has_changes()
    earlier = feed.position
    assert feed.round().found == {"t": keys(2)}
    assert not feed.feed.has_changes()
    # As after a round that the target did not commit.
    feed.position = earlier
    mariadb.run("INSERT INTO t VALUES (3)")
    assert feed.feed.has_changes()
    assert feed.round().found == {"t": keys(2, 3)}


def test_tables_without_snapshots_are_followed_under_update_lock(mariadb, other_mariadb, following):
    mariadb.run(
        "CREATE TABLE t (id int PRIMARY KEY) ENGINE = MyISAM",
        "CREATE TABLE volatile (id int PRIMARY KEY) ENGINE = MEMORY",
        "CREATE TABLE member LIKE t",
    )
    other_mariadb.run(
        "CREATE TABLE own (id int PRIMARY KEY) ENGINE = MyISAM",
        "CREATE TABLE m (id int PRIMARY KEY) ENGINE = MERGE INSERT_METHOD = LAST"
        f" UNION = (own, {mariadb.name}.member)",
    )
    feed = following(mariadb, locking=Locking.UPDATE_LOCK)
    memory, merged = feed.check_requirements().unmet
    assert "volatile (MEMORY)" in memory.message
    assert f"member (part of the MERGE table {other_mariadb.name}.m)" in merged.message
    mariadb.run("INSERT INTO t VALUES (1)", f"INSERT INTO {other_mariadb.name}.m VALUES (2)")
    named = feed.round()
    assert (named.found, set(named.compared)) == ({"t": keys(1)}, {"volatile", "member"})


def test_a_merge_table_that_the_account_cannot_see_hides_no_write(
    mariadb, other_mariadb, following
):
    mariadb.run(
        "CREATE TABLE member (id int PRIMARY KEY) ENGINE = MyISAM",
        "CREATE TABLE wider (id int PRIMARY KEY, v int) ENGINE = MyISAM",
    )
    other_mariadb.run(
        "CREATE TABLE m (id int PRIMARY KEY) ENGINE = MERGE INSERT_METHOD = LAST"
        f" UNION = ({mariadb.name}.member)"
    )
    _, url = mariadb.user(f"SELECT, LOCK TABLES ON {mariadb.name}.*", mariadb.log_grant)
    feed = following(mariadb, url, locking=Locking.UPDATE_LOCK)
    other_mariadb.run("INSERT INTO m VALUES (1)")
    assert set(feed.round().compared) == {"member"}
    other_mariadb.run("TRUNCATE m")
    assert "member" in feed.round().compared
