"""A generated column ends up with the source's values, whichever server computes them."""

import pytest

C_LOCALE = "LOCALE 'C' TEMPLATE template0"
TABLE = """
    CREATE TABLE t (id int PRIMARY KEY, v text, f float8,
        twice int GENERATED ALWAYS AS (id * 2) STORED, g text GENERATED ALWAYS AS (lower(v)) STORED)"""
GENERATED = (
    "SELECT attname FROM pg_attribute WHERE attrelid = 't'::regclass AND attgenerated <> ''"
    " ORDER BY attnum"
)


def remedy(result):
    return [line for line in result.err.splitlines() if line.strip().startswith("ALTER TABLE")]


def test_a_column_that_the_target_might_compute_otherwise_is_copied_and_listed(
    transfer, postgres, database
):
    target = database("postgres", options=C_LOCALE)
    own = "CREATE OR REPLACE FUNCTION own(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT {}'"
    target.run(own.format(2))
    postgres.run(
        TABLE,
        own.format(1),
        'ALTER TABLE t ADD c text COLLATE "und-x-icu", ADD o int GENERATED ALWAYS AS (own(id)) STORED,'
        " ADD p text GENERATED ALWAYS AS (f::text) STORED, ADD j text GENERATED ALWAYS AS (v || c) STORED,"
        " ADD u text GENERATED ALWAYS AS (upper(c)) STORED",
        "SET extra_float_digits = -9; INSERT INTO t (id, v, f, c) VALUES (1, 'ÉCOLE', 1 / 3.0, 'ß')",
    )
    [table] = transfer.start(postgres, target, "--json").json["tables"]
    assert target.contents() == postgres.contents()
    assert target.run(GENERATED) == [("twice",), ("j",)]
    assert {f"the expression that generates {name}" for name in "gopu"} <= {*table["left_behind"]}


def test_a_column_stays_generated_where_both_servers_have_one_locale(
    transfer, postgres, other_postgres
):
    postgres.run(TABLE, "INSERT INTO t VALUES (1, 'ÉCOLE'), (2, NULL)")
    transfer.start(postgres, other_postgres, "--capture", "log")
    postgres.run("UPDATE t SET v = 'ÉTÉ' WHERE id = 2")
    transfer("sync", "job")
    assert other_postgres.contents() == postgres.contents()
    assert other_postgres.one("INSERT INTO t VALUES (3, 'À') RETURNING g") == "à"


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_table_that_the_user_made_is_held_to_the_sources_values(
    transfer, postgres, database, key
):
    target = database("postgres", options=C_LOCALE)
    for side in (postgres, target):
        side.run(TABLE.replace("PRIMARY KEY", key))
    postgres.run("INSERT INTO t VALUES (1, 'SCHOOL')")
    transfer.start(postgres, target)
    postgres.run("INSERT INTO t VALUES (2, 'ÉCOLE')")
    failed = transfer("sync", "job", expect=1)
    assert 'another value for "g"' in failed.err
    assert ("key id = 2" if key else "no key") in failed.err
    target.run(*remedy(failed))
    transfer("sync", "job")
    assert target.contents() == postgres.contents()


@pytest.mark.parametrize("feed", [(), ("--capture", "log")], ids=["compared", "fed"])
def test_a_changed_or_dropped_expression_is_followed(
    transfer, postgres, other_postgres, newer, feed
):
    postgres.run(TABLE, "INSERT INTO t VALUES (1, 'A'), (2, 'B')")
    transfer.start(postgres, other_postgres, *feed)
    if newer:
        postgres.run("ALTER TABLE t ALTER twice SET EXPRESSION AS (id * 20)")
    else:
        postgres.run("ALTER TABLE t ALTER twice DROP EXPRESSION; UPDATE t SET twice = 7")
    postgres.run("ALTER TABLE t ALTER g DROP EXPRESSION; INSERT INTO t (id, g) VALUES (3, 'own')")
    transfer("sync", "job")
    assert other_postgres.contents() == postgres.contents()
    assert other_postgres.run(GENERATED) == postgres.run(GENERATED)
    postgres.run("UPDATE t SET g = 'again'")
    transfer("sync", "job")
    assert other_postgres.contents() == postgres.contents()


@pytest.mark.newer_only
def test_follow_takes_up_a_virtual_columns_new_expression(transfer, postgres, other_postgres):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id + 1) VIRTUAL)")
    postgres.run("INSERT INTO t VALUES (1)")
    # The server refuses this change to a table that is published.
    transfer.start(postgres, other_postgres, "--capture", "watermark", "--watermark", "id")
    runner = transfer.follow("follow", "job", "--round-seconds", 0)
    postgres.run("ALTER TABLE t ALTER g SET EXPRESSION AS (id + 5); INSERT INTO t VALUES (2)")
    transfer.wait_until(runner, lambda: len(other_postgres.rows("t")) == 2)
    assert other_postgres.contents() == postgres.contents()


def test_a_tables_own_number_and_a_table_of_only_generated_columns_are_copied(
    transfer, postgres, other_postgres
):
    postgres.run(
        "CREATE TABLE t (id int, o oid GENERATED ALWAYS AS (tableoid) STORED)",
        "CREATE TABLE u (n int GENERATED ALWAYS AS (1) STORED)",
        "INSERT INTO t VALUES (1); INSERT INTO u VALUES (DEFAULT), (DEFAULT)",
    )
    transfer.start(postgres, other_postgres)
    assert other_postgres.contents() == postgres.contents()
