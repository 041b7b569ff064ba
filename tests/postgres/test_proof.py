"""What the cheap proof must not accept, and what it should."""

from contextlib import closing

import pytest

from tests.support import shop
from tests.support.databases import Postgres
from transfer.engines.contracts.base import Options
from transfer.engines.postgres.source import PostgresSource
from transfer.errors import SnapshotLost
from transfer.job.urls import resolve
from transfer.model.plan import Locking
from transfer.model.tables import Size, Span


def refused_then_repaired(transfer, source, target, table="t"):
    before = target.everything()
    assert transfer("resume", "job", "--json", expect=3).codes == ["source-changed"]
    assert target.everything() == before
    transfer("resume", "job", "--repair")
    assert target.rows(table) == source.rows(table)


@pytest.mark.parametrize(
    ("change", "proved"),
    [
        ("SELECT 1", True),
        ("CREATE TEMPORARY TABLE elsewhere AS SELECT 1", True),
        ("VACUUM FREEZE dense", True),
        ("UPDATE dense SET n = 0 WHERE id = 500", True),
        ("BEGIN; DELETE FROM dense; ROLLBACK", True),
        ("SELECT * FROM dense FOR UPDATE", True),
        ("UPDATE dense SET n = n WHERE id = 5", False),
        ("DELETE FROM dense WHERE id = 5", False),
        ("VACUUM FULL dense", False),
    ],
)
def test_the_cheap_proof_accepts_only_untouched_ranges(postgres, tmp_path, change, proved):
    shop.fill_dense(postgres)
    source = PostgresSource(resolve("source", postgres.url, tmp_path), Options(2, 5, tmp_path))
    with closing(source.open_snapshot(list, Locking.SNAPSHOT)) as view:
        then = view.evidence
    postgres.run(change)
    with closing(source.open_snapshot(list, Locking.SNAPSHOT)) as view:
        table, _ = view.describe(then.tables[0].name)
        assert view.unchanged(table, [Span(("id",), None, ("201",))], 200, then) is proved


@pytest.mark.parametrize(
    ("key", "followed", "by"),
    [("md5(i::text)", False, ()), ("md5(i::text)", True, ("id",)), ("i", False, ("id",))],
)
def test_a_large_table_is_cut_by_page_if_its_key_is_scattered_and_it_has_no_feed(
    postgres, tmp_path, key, followed, by
):
    postgres.run(f"CREATE TABLE t AS SELECT {key} id FROM generate_series(1, 2000) i")
    postgres.run("ALTER TABLE t ADD PRIMARY KEY (id); ANALYZE t")
    options = Options(1, 5, tmp_path, followed)
    source = PostgresSource(resolve("source", postgres.url, tmp_path), options)
    with closing(source.open_snapshot(list, Locking.SNAPSHOT)) as view:
        table, size = view.describe(view.evidence.tables[0].name)
        assert view.split(table, size, 500).by == ("id",)
        split = view.split(table, Size(size.rows, 1 << 30), 500)
    assert (split.by, split.chunks > 3) == (by, True)


def test_a_rewrite_that_changes_no_value_is_found_safe_by_comparing(transfer, postgres, duck):
    shop.fill_dense(postgres)
    transfer.interrupt(postgres, duck, *shop.CHUNKS)
    postgres.run("UPDATE dense SET n = n", "VACUUM FULL dense")
    assert transfer("resume", "job", "--json").json["attempt"]["rows"] == 400
    assert duck.contents() == postgres.contents()


def test_a_write_in_a_savepoint_that_commits_after_the_stop_is_seen(transfer, postgres, duck):
    shop.fill_dense(postgres)
    with postgres.connect() as slow:
        slow.execute("BEGIN; SAVEPOINT s; UPDATE dense SET n = 99 WHERE id = 5; RELEASE s")
        postgres.run("SELECT pg_current_xact_id()")
        transfer.interrupt(postgres, duck, *shop.CHUNKS)
        slow.execute("COMMIT")
    refused_then_repaired(transfer, postgres, duck, "dense")


def test_a_swapped_partition_is_seen(transfer, postgres, duck):
    postgres.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id)",
        "CREATE TABLE old PARTITION OF t DEFAULT",
        "INSERT INTO t SELECT generate_series(1, 600), 'old'",
        "CREATE TABLE new (LIKE t); INSERT INTO new SELECT id, 'new' FROM t",
    )
    transfer.interrupt(postgres, duck, *shop.CHUNKS, "--table", "t")
    postgres.run("ALTER TABLE t DETACH PARTITION old; ALTER TABLE t ATTACH PARTITION new DEFAULT")
    refused_then_repaired(transfer, postgres, duck)


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
        "ALTER TABLE t DROP v, ADD v int DEFAULT 2",
        "ALTER TABLE t ALTER v TYPE int USING v + 1",
        "TRUNCATE t",
    ],
)
def test_changes_that_write_no_row_are_seen(transfer, postgres, duck, change):
    postgres.run(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, m mood, v int)",
        "INSERT INTO t SELECT generate_series(1, 600), 'sad', 1",
    )
    transfer.interrupt(postgres, duck, *shop.CHUNKS)
    postgres.run(change)
    refused_then_repaired(transfer, postgres, duck)


@pytest.mark.parametrize("move", ["VACUUM FULL t", "UPDATE t SET id = id WHERE id = 800"])
@pytest.mark.parametrize("into", ["duckdb", "postgres"])
def test_rows_that_move_between_physical_chunks_are_seen(transfer, postgres, database, into, move):
    """Trap A7."""
    target = database(into)
    postgres.run(
        "CREATE TABLE t AS SELECT generate_series(1, 2000) id; DELETE FROM t WHERE id <= 500"
    )
    transfer.interrupt(postgres, target, "--chunk-rows", 170, chunks=4)
    postgres.run(move)
    refused_then_repaired(transfer, postgres, target)
    assert target.run("SELECT id FROM t ORDER BY id") == [(i,) for i in range(501, 2001)]


def test_bounds_are_compared_in_the_columns_own_collation(transfer, postgres, duck):
    """Trap C13."""
    postgres.run(
        'CREATE TABLE t (k varchar(4) COLLATE "und-x-icu" PRIMARY KEY)',
        "INSERT INTO t VALUES ('a'), ('B'), ('c'), ('D'), ('é')",
    )
    transfer.interrupt(postgres, duck, "--chunk-rows", 2, chunks=1)
    assert duck.rows("t") == {("a",): 1, ("B",): 1}
    transfer("resume", "job", fail="after-commit", expect=-9)
    transfer("resume", "job")
    assert duck.contents() == postgres.contents()
    assert sorted(rows for *_, rows in duck.ledger_chunks()) == [1, 2, 2]


def test_a_source_restored_to_an_earlier_point_is_refused(transfer, own_postgres_server, duck):
    server = own_postgres_server
    source = Postgres(server)
    shop.fill_dense(source)
    server.back_up()
    source.run("UPDATE dense SET n = n + 1")
    transfer.interrupt(source, duck, *shop.CHUNKS)
    before = duck.everything()

    server.stop()
    assert "Cannot connect to the source" in transfer("resume", "job", expect=1).err
    server.restore()
    assert transfer("resume", "job", "--repair", "--json", expect=3).codes == ["source-replaced"]
    assert duck.everything() == before


@pytest.mark.parametrize("replaced", [True, False])
def test_a_schema_renamed_under_the_snapshot_is_retried_at_every_query(
    postgres, tmp_path, replaced
):
    shop.fill_dense(postgres)
    source = PostgresSource(resolve("source", postgres.url, tmp_path), Options(2, 5, tmp_path))
    with closing(source.open_snapshot(list, Locking.SNAPSHOT)) as snapshot:
        then = snapshot.evidence
    postgres.run("UPDATE dense SET n = 0 WHERE id = 500")
    with closing(source.open_snapshot(list, Locking.SNAPSHOT)) as snapshot:
        table, size = snapshot.describe(then.tables[0].name)
        postgres.run("ALTER SCHEMA public RENAME TO old")
        queries = [
            lambda: snapshot.unchanged(table, [Span()], size.rows, then),
            lambda: snapshot.max_value(table, "id"),
        ]
        if replaced:
            # Estimates and chunk bounds may then come from the new table, which harms no row.
            postgres.run("CREATE SCHEMA public; CREATE TABLE public.dense (LIKE old.dense)")
        else:
            queries += [
                lambda: snapshot.describe(table.name),
                lambda: snapshot.split(table, size, 10),
            ]
        for query in queries:
            with pytest.raises(SnapshotLost, match="The schema public was renamed"):
                query()
