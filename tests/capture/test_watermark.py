"""Following by a column: ties, NULLs and late commits, and what only comparing can show."""

import pytest

from tests.support import shop
from transfer.capture.watermark import _can_mark
from transfer.engines.mssql import types as mssql_types
from transfer.engines.mysql import types as mysql_types
from transfer.model.tables import Column

QUICKLY = ("follow", "job", "--round-seconds", 0.05)


def by(column):
    return "--capture", "watermark", "--watermark", column


def rounds(transfer):
    return transfer.tracked("SELECT written, compared FROM rounds ORDER BY number")


def settle(transfer, runner):
    """Until a round has gone by the column alone."""
    transfer.wait_until(runner, lambda: rounds(transfer)[-1][1] == "{}")


@pytest.mark.per_source
def test_every_source_is_followed_by_a_column_and_synced_by_comparing(transfer, source, target):
    shop.fill_dense(source, 20)
    if not source.has_watermark:
        assert "cannot be followed" in transfer.start(source, target, *by("id"), expect=2).err
        return
    transfer.start(source, target, *by("id"))
    runner = transfer.follow(*QUICKLY)
    settle(transfer, runner)
    transfer.patiently(lambda: source.run("INSERT INTO dense VALUES (21, 0, 'new')"))
    transfer.wait_until(runner, lambda: transfer.status()["rows"] == 21)
    # A writer locks a DuckDB file, and the retry after that compares.
    assert rounds(transfer)[-1][1] == "{}" or source.url.startswith("duckdb")
    transfer("stop", "job")
    assert target.contents() == source.contents()

    source.run("DELETE FROM dense WHERE id = 1", "UPDATE dense SET n = -1 WHERE id = 2")
    feed = transfer("sync", "job", "--json").json["feed"]
    assert target.contents() == source.contents()
    assert (feed["compared_at"], [*feed["last_round"]["compared"]]) == (feed["as_of"], ["dense"])


@pytest.mark.per_source
def test_a_row_dated_in_the_future_does_not_carry_the_mark_past_changes(transfer, source, target):
    if not source.has_watermark:
        pytest.skip("this source has no watermarks")
    kind = "datetime" if source.url.startswith(("mssql", "mysql", "mariadb")) else "timestamp"
    source.run(
        f"CREATE TABLE t (id integer PRIMARY KEY, seen {kind})",
        "INSERT INTO t VALUES (1, '2020-01-01 00:00:00'), (2, '9999-01-01 00:00:00')",
    )
    transfer.start(source, target, *by("seen"))
    runner = transfer.follow(*QUICKLY)
    settle(transfer, runner)
    transfer.patiently(lambda: source.run("INSERT INTO t VALUES (3, '2021-01-01 00:00:00')"))
    transfer.wait_until(runner, lambda: transfer.status()["rows"] == 3)
    assert "9999" not in transfer.status()["feed"]["position"]


def test_ties_nulls_fractions_and_late_commits_lose_nothing(transfer, postgres, other_postgres):
    postgres.run(
        "CREATE TABLE ties (id int PRIMARY KEY, v int, note text)",
        "INSERT INTO ties VALUES (1, 5), (2, NULL), (3, 1)",
        "CREATE TABLE bare (v int); INSERT INTO bare VALUES (5), (5)",
        "CREATE TABLE fine (at timestamp); INSERT INTO fine VALUES ('2021-03-04 05:06:07.999501')",
        "INSERT INTO fine VALUES (localtimestamp + '2 hours')",
        "CREATE TABLE late (id int PRIMARY KEY, at timestamptz DEFAULT now())",
        "INSERT INTO late VALUES (0), (-1); UPDATE late SET at = '9999-01-01' WHERE id < 0",
    )
    transfer.start(
        postgres, other_postgres, *by("v"), "--watermark", "fine=at", "--watermark", "late=AT"
    )
    runner = transfer.follow(*QUICKLY)

    def caught_up():
        transfer.wait_until(runner, lambda: other_postgres.contents() == postgres.contents())

    with postgres.connect() as slow:
        slow.execute("SET application_name = 'transfers-api'; BEGIN; SELECT now()")
        for number in range(1, 4):
            postgres.run(f"INSERT INTO late VALUES ({number})")
            caught_up()
        slow.execute(f"INSERT INTO late VALUES (9); PREPARE TRANSACTION '{postgres.name}'")
        for number in range(4, 7):
            postgres.run(f"INSERT INTO late VALUES ({number})")
            caught_up()
        slow.execute(f"COMMIT PREPARED '{postgres.name}'")
    caught_up()
    for statement in (
        "INSERT INTO ties VALUES (4, 5), (5, NULL)",
        "UPDATE ties SET note = 'same tick' WHERE id = 1",
        "INSERT INTO bare VALUES (5)",
        "INSERT INTO fine VALUES ('2021-03-04 05:06:07.999502')",
    ):
        postgres.run(statement)
        caught_up()
    assert not any("ties" in compared for _, compared in rounds(transfer)[-4:])


def test_follow_compares_at_its_interval(transfer, sqlite, other_postgres):
    shop.fill_dense(sqlite, 20)
    transfer.start(sqlite, other_postgres, *by("id"))
    runner = transfer.follow(*QUICKLY, "--compare-seconds", 0.5, "--keep-rounds", 2)
    sqlite.run("DELETE FROM dense WHERE id = 1")
    transfer.wait_until(runner, lambda: other_postgres.contents() == sqlite.contents())
    assert len(rounds(transfer)) == 2


@pytest.mark.older_only
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (by("nope"), 'The watermark "nope" fits no copied table'),
        (by("dense=nope"), 'dense has no column "nope"'),
        (by("photo"), "is a BLOB, which cannot be a watermark"),
        (("--capture", "watermark"), "go together"),
        (("--capture", "log"), "has no log to follow"),
        (("--capture", "log", "--locking", "no-lock"), "cannot be used with no-lock"),
        (("--follow",), "has no feed"),
    ],
)
def test_a_feed_that_cannot_work_is_refused_before_anything_is_written(
    transfer, sqlite, duck, options, message
):
    shop.fill_dense(sqlite, 1)
    sqlite.run("ALTER TABLE dense ADD photo BLOB")
    assert message in transfer.start(sqlite, duck, *options, expect=2).err
    assert duck.all_tables() == []


@pytest.mark.older_only
def test_a_binary_is_a_watermark_only_if_its_length_is_bounded():
    kinds = {name: mysql_types.to_model(name) for name in ("tinyblob", "geometry", "binary(8)")}
    for name in ("timestamp", "image", "geography", "varbinary(max)"):
        kinds[name] = mssql_types.to_model(mssql_types.parse(name))
    usable = [name for name, kind in kinds.items() if _can_mark(Column("c", kind, name))]
    assert usable == ["binary(8)", "timestamp"]
