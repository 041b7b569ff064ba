"""Locks, snapshots, and what ends them."""

import signal
from contextlib import closing

import pytest
from sqlalchemy import make_url

from tests.support import shop
from tests.support.command import start_line
from transfer.arrow.batches import BATCH_BYTES
from transfer.engines.contracts.base import Options
from transfer.engines.mssql.source import MssqlSource
from transfer.job.urls import Endpoint
from transfer.model.plan import Locking
from transfer.model.tables import Span, TableName

READ = r"^SELECT \[id\]"


@pytest.fixture
def frozen(transfer, mssql, duck):
    """A runner that stands still in its snapshot, with two chunks committed."""

    def start(*arguments):
        shop.fill_dense(mssql)
        line = start_line(mssql, duck, *shop.CHUNKS, "--workers", 1, "--json", *arguments)
        runner = transfer.spawn(*line, fail="after-commit:2:freeze")
        runner.wait_until_frozen()
        return runner

    return start


def thaw(runner, expect=0):
    runner.signal(signal.SIGCONT)
    return runner.wait(expect)


def test_without_snapshots_the_default_lists_the_choices(transfer, mssql, duck):
    shop.fill_dense(mssql)
    mssql.run("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION OFF")
    said = transfer.start(mssql, duck, expect=2).err
    assert f"ALTER DATABASE [{mssql.name}] SET ALLOW_SNAPSHOT_ISOLATION ON" in said
    assert "--locking update-lock" in said
    assert "--locking no-lock" in said
    assert duck.everything() == {}
    transfer.start(mssql, duck, "--locking", "update-lock")
    assert duck.contents() == mssql.contents()


def test_a_snapshot_blocks_no_writer_and_sees_none(mssql, duck, frozen):
    runner = frozen()
    before = mssql.contents()
    mssql.run("SET LOCK_TIMEOUT 0", "UPDATE dense SET n = -1", "DELETE FROM dense WHERE id > 500")
    thaw(runner)
    assert duck.contents() == before


def test_update_lock_holds_off_writers_and_ddl_but_not_readers(mssql, duck, frozen):
    runner = frozen("--locking", "update-lock")
    for change in ("INSERT INTO dense VALUES (0, 0, '')", "DELETE FROM dense", "DROP TABLE dense"):
        with pytest.raises(Exception, match=r"\(1222\)"):
            mssql.run("SET LOCK_TIMEOUT 0", change)
    assert mssql.one("SELECT COUNT(*) FROM dense WITH (TABLOCK, HOLDLOCK)") == shop.ROWS
    thaw(runner)
    assert duck.contents() == mssql.contents()


def test_update_lock_gives_up_on_a_writer_that_stays(transfer, mssql, duck):
    shop.fill_dense(mssql)
    with mssql.connect() as writer:
        writer.execute("BEGIN TRANSACTION; DELETE FROM dense WHERE id = 1")
        options = ("--locking", "update-lock", "--lock-timeout", 1)
        assert "raise --lock-timeout" in transfer.start(mssql, duck, *options, expect=1).err
    assert duck.everything() == {}


@pytest.mark.parametrize(
    ("change", "code"),
    [("TRUNCATE TABLE dense", "source-changed"), ("ALTER TABLE dense ADD x int", "schema-changed")],
)
def test_ddl_under_a_snapshot_ends_it(mssql, duck, frozen, change, code):
    runner = frozen()
    mssql.run(change)
    assert thaw(runner, expect=3).codes == [code]
    assert duck.rows("dense").total() == 200


def test_a_dropped_connection_is_not_replaced_unseen(mssql, duck, frozen):
    runner = frozen()
    mssql.run("UPDATE dense SET n = -1")
    mssql.controls.reopen()
    assert thaw(runner, expect=3).codes == ["source-changed"]
    assert duck.rows("dense").total() == 200


@pytest.mark.parametrize(
    ("error", "when"), [(None, "midway"), (601, "midway"), (1205, "midway"), (1222, "before")]
)
def test_a_read_that_breaks_off_is_made_again_in_a_new_snapshot(transfer, mssql, duck, error, when):
    shop.fill_dense(mssql)
    mssql.controls.fail(READ, error, when, skip=2)
    report = transfer.start(mssql, duck, *shop.CHUNKS, "--json").json
    assert report["attempt"]["number"] == 2
    assert sum(statement == "BEGIN TRANSACTION" for statement in mssql.controls.log) == 2
    assert duck.contents() == mssql.contents()


def test_a_list_of_tables_that_breaks_off_is_not_taken_for_all_of_them(transfer, mssql, duck):
    mssql.run("CREATE TABLE a (n int)", "CREATE TABLE b (n int)")
    mssql.controls.fail(r"FROM sys\.tables", when="midway")
    assert "broke off" in transfer.start(mssql, duck).err
    assert duck.tables() == ["a", "b"]


def test_a_missing_permission_gives_its_grant(transfer, mssql, duck):
    shop.fill_dense(mssql, 1)
    said = transfer.start(mssql.url_denied("SELECT"), duck, expect=1).err
    assert "GRANT SELECT ON [dbo].[dense] TO [login_" in said


@pytest.mark.parametrize(
    "moves",
    [
        ("EXEC sp_rename 'dense', 'old'", "EXEC sp_rename 'spare', 'dense'"),
        ("ALTER TABLE dense SWITCH TO vacant", "ALTER TABLE spare SWITCH TO dense"),
    ],
    ids=["rename", "switch"],
)
@pytest.mark.parametrize("ends_snapshots", [False, True])
def test_a_table_swapped_under_a_snapshot_is_not_mixed_with_the_first(
    transfer, mssql, duck, frozen, moves, ends_snapshots
):
    mssql.controls.moves_end_snapshots = ends_snapshots
    for name in ("spare", "vacant"):
        mssql.run(f"CREATE TABLE {name} (id int PRIMARY KEY, n int, note varchar(40))")
    mssql.insert("spare", [(n, -n, "spare") for n in range(1, 400)])
    runner = frozen("--table", "dense")
    mssql.run(*moves)
    assert thaw(runner, expect=3).codes == ["source-changed"]
    assert duck.rows("dense").total() == 200


def test_batches_are_bounded_in_bytes_though_the_wide_rows_come_last(mssql, tmp_path):
    """Trap D1."""
    mssql.run("CREATE TABLE t (id int PRIMARY KEY, s varchar(max))")
    mssql.insert("t", [(n, "x") for n in range(20)])
    with mssql.connect() as connection:
        for n in range(20, 26):
            connection.execute("INSERT INTO t VALUES (?, ?)", n, "x" * (BATCH_BYTES // 3))
    source = MssqlSource(Endpoint("source", make_url(mssql.url)), Options(1, 5, tmp_path))
    with closing(source.open_snapshot(list, Locking.SNAPSHOT)) as snapshot:
        table, _ = snapshot.describe(TableName("dbo", "t"))
        batches = list(snapshot.reader(raw=False).read(table, Span()))
    assert sum(map(len, batches)) == 26
    assert max(batch.nbytes for batch in batches) <= BATCH_BYTES
