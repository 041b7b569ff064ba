"""The feed over Change Tracking. Each `round` checks its rows against the source's."""

from uuid import uuid4

import pytest

from tests.mssql.mirror import ROWS, TABLE
from transfer.errors import SnapshotLost
from transfer.model.plan import Locking


@pytest.fixture
def tracked(mssql):
    """At version 0."""
    mssql.run(TABLE, ROWS)
    mssql.track("t")
    return mssql


def test_a_moved_key_and_a_late_commit_are_named_from_version_0(tracked, mirror):
    """Traps B2 and B18."""
    copy = mirror()
    copy.round()
    with tracked.connect() as late:
        late.execute("BEGIN TRANSACTION; INSERT INTO t VALUES (7, 7)")
        tracked.run("UPDATE t SET id = 9 WHERE id = 1")
        assert copy.round(meanwhile=lambda: late.execute("COMMIT TRANSACTION")) == {}
    assert (copy.read_again, copy.changes.transaction_ranges) == (1, "1")
    assert copy.round() == {}
    assert (copy.read_again, copy.changes.transaction_ranges) == (1, "2")

    assert copy.feed.has_changes()
    copy.round()
    assert not copy.feed.has_changes()
    tracked.run("DELETE FROM t WHERE id = 2")
    assert copy.feed.has_changes()


@pytest.mark.parametrize("takes_a_version", [False, True])
def test_truncate_is_noticed_though_no_version_lies_between(tracked, mirror, takes_a_version):
    """Trap B18."""
    tracked.controls.tracking.truncate_takes_a_version = takes_a_version
    copy = mirror()
    copy.round()
    for change in ("TRUNCATE TABLE t; INSERT INTO t VALUES (4, 4)", "TRUNCATE TABLE t"):
        tracked.run(change)
        assert "truncated" in copy.round()["t"]
    assert copy.round() == {}
    with copy.snapshot() as snapshot:
        tables = copy.tables(snapshot)
        tracked.run("TRUNCATE TABLE t")
        with pytest.raises(SnapshotLost):
            copy.feed.read(snapshot, tables, None, copy.changes)


@pytest.mark.parametrize("counts_anew", [False, True])
def test_writes_while_tracking_was_off_are_found(tracked, mirror, counts_anew):
    tracked.controls.tracking.counts_anew = counts_anew
    tracked.run("UPDATE t SET v = 0")
    copy = mirror()
    copy.round()
    off = "ALTER TABLE t DISABLE CHANGE_TRACKING"
    tracked.run(off, "ALTER DATABASE CURRENT SET CHANGE_TRACKING = OFF", "UPDATE t SET v = 5")
    tracked.track("t")
    assert "began again" in copy.round()["t"]
    tracked.run(off, "UPDATE t SET v = 6")
    assert "neither Change Tracking nor CDC" in copy.round()["t"]


def test_ddl_that_keeps_the_shape_names_the_table(tracked, mirror):
    tracked.run(TABLE.replace(" t ", " u "))
    tracked.track("u")
    copy = mirror()
    copy.round()
    tracked.run("ALTER TABLE t DROP COLUMN v", "ALTER TABLE t ADD v int")
    assert list(copy.round()) == ["t"]
    tracked.run("EXEC sp_rename 't', 'x'", "EXEC sp_rename 'u', 't'", "EXEC sp_rename 'x', 'u'")
    assert sorted(copy.round()) == ["t", "u"]


@pytest.mark.parametrize("locking", [Locking.SNAPSHOT, Locking.UPDATE_LOCK])
def test_clean_up_is_a_gap_only_past_the_saved_version(tracked, mirror, locking):
    clean_up = tracked.controls.tracking.clean_up
    copy = mirror(locking=locking)
    tracked.run("UPDATE t SET v = 0")
    copy.round()
    clean_up()
    tracked.run("DELETE FROM t WHERE id = 1")
    assert copy.round() == {}
    tracked.run("DELETE FROM t WHERE id = 2")
    clean_up()
    assert copy.refusal() == "log-gone"


@pytest.mark.parametrize("new_fork", [True, False])
def test_a_restore_is_refused_though_the_version_climbs_back(tracked, mirror, new_fork):
    tracked.controls.back_up()
    tracked.run("UPDATE t SET v = 0 WHERE id = 1")
    copy = mirror()
    copy.round()
    copy.feed.close()
    tracked.controls.restore(new_fork)
    assert copy.refusal() == "source-replaced"
    tracked.run("UPDATE t SET v = 0 WHERE id = 2", "UPDATE t SET v = 0 WHERE id = 3")
    assert copy.refusal() == "source-replaced"


@pytest.mark.parametrize("first_spelling", [False, True])
def test_a_key_that_is_spelled_anew_leaves_no_old_row(mssql, mirror, first_spelling):
    tracking = mssql.controls.tracking
    tracking.lists_first_spelling = tracking.reinsert_is_update = first_spelling
    mssql.run(
        "CREATE TABLE t (k varchar(9) PRIMARY KEY, v int)",
        "CREATE TABLE padded (k nvarchar(9) COLLATE Latin1_General_100_BIN2 PRIMARY KEY)",
        "INSERT INTO t VALUES ('a', 1), ('b', 2), ('c', 3), ('d', 4)",
        "INSERT INTO padded VALUES ('a'), ('b')",
    )
    mssql.track("t", "padded")
    copy = mirror()
    copy.round()
    mssql.run("UPDATE t SET v = 0 WHERE k = 'a'", "UPDATE t SET k = 'it''s ?\\' WHERE k = 'b'")
    assert copy.round() == {}
    assert copy.read_again == 2
    mssql.run("UPDATE t SET k = 'A' WHERE k = 'a'", "UPDATE padded SET k = 'a ' WHERE k = 'a'")
    assert sorted(copy.round()) == ["padded", "t"]
    mssql.run(
        "DELETE FROM t WHERE k = 'c'",
        "INSERT INTO t VALUES ('C', 5)",
        "DELETE FROM t WHERE k = 'c'",
    )
    copy.round()


@pytest.mark.parametrize("level", [160, 120])
def test_keys_of_each_type_are_found_again(mssql, mirror, level):
    samples = {
        "uniqueidentifier": f"'{uuid4()}'",
        "datetime": "'2020-01-01T00:00:00.007'",
        "date": "'2020-02-29'",
        "time(3)": "'01:02:03.004'",
        "decimal(9, 3)": "-0.5",
        "money": "1.2345",
        "real": "0.1",
        "bit": "1",
        "binary(2)": "0x00FF",
        "char(3)": "'é'",
        "nvarchar(3)": "N'a' + NCHAR(0)",
    }
    columns = ", ".join(f"c{n} {type}" for n, type in enumerate(samples))
    key = ", ".join(f"c{n}" for n in range(len(samples)))
    mssql.run(f"CREATE TABLE t (n bigint, {columns}, v int, PRIMARY KEY ({key}, n))")
    mssql.run(*(f"INSERT INTO t VALUES ({n}, {', '.join(samples.values())}, 0)" for n in range(4)))
    mssql.run(f"ALTER DATABASE CURRENT SET COMPATIBILITY_LEVEL = {level}")
    mssql.track("t")
    copy = mirror()
    copy.round()
    mssql.run("UPDATE t SET v = 1 WHERE n < 2", "DELETE FROM t WHERE n = 2")
    assert copy.round() == {}
    assert copy.read_again == 2


def test_a_computed_column_that_can_change_by_itself_is_compared(mssql, mirror):
    mssql.run("CREATE TABLE t (id int PRIMARY KEY, age AS id + 1)")
    mssql.track("t")
    copy, steady = mirror(), mssql.controls.computed_are
    copy.round()
    assert copy.round() == {}
    for fact, value in steady.items():
        mssql.controls.computed_are = steady | {fact: 1 - value}
        assert '"age", which can change without a write' in copy.round()["t"]
    assert list(map(str, copy.check_requirements().notes)) == ["t"]


def test_what_tracking_cannot_name_is_compared_and_the_survey_says_so(mssql, mirror):
    mssql.run(
        *(TABLE, ROWS),
        "CREATE TABLE heap (n int)",
        "CREATE TABLE legacy (id int PRIMARY KEY, s ntext)",
    )
    copy = mirror(url=mssql.url_denied("VIEW CHANGE TRACKING"), keys={"t": ("v",)})
    [unmet] = copy.check_requirements().unmet
    assert "ALTER TABLE [dbo].[t] ENABLE CHANGE_TRACKING;" in unmet.remedy
    mssql.run(*(line for line in unmet.remedy.splitlines() if line.startswith("ALTER")))
    [unmet] = copy.check_requirements().unmet
    assert "ALTER" not in unmet.remedy
    mssql.run(unmet.remedy)
    survey = copy.check_requirements()
    assert (survey.unmet, sorted(map(str, survey.notes))) == ([], ["heap", "legacy", "t"])

    copy.round()
    mssql.run("INSERT INTO heap VALUES (1), (1)")
    assert sorted(copy.round()) == ["heap", "legacy"]
    mssql.run("UPDATE t SET v = 8 WHERE id = 1")
    assert "t" in copy.round()
    mssql.controls.read_only = True
    assert [each.remedy for each in copy.check_requirements().unmet] == ["Connect to the primary."]


def test_a_rolled_back_image_is_compared_where_commit_times_are_hidden(mssql, mirror):
    mssql.run(TABLE, ROWS)
    mssql.track("t")
    mssql.controls.back_up()
    mssql.run("UPDATE t SET v = 0 WHERE id = 1")
    copy = mirror(url=mssql.url_denied("VIEW SERVER STATE"))
    copy.round()
    copy.feed.close()
    mssql.controls.restore(new_fork=False)
    mssql.simulator.restart()
    mssql.run("UPDATE t SET v = 0 WHERE id = 2", "UPDATE t SET v = 0 WHERE id = 3")
    assert "restarted" in copy.round()["t"]
    assert copy.round() == {}
