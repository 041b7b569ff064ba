"""A repair reads back what it wrote. Here a trigger is made after the check that would refuse it."""

import pytest

from tests.support import shop
from tests.support.command import KILLED

MEDDLING = {
    "sqlite": [
        "CREATE TRIGGER meddle AFTER INSERT ON {table}"
        " BEGIN UPDATE {table} SET note = upper(note) WHERE rowid = new.rowid AND id = 7; END"
    ],
    "postgres": [
        "CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN IF new.id = 7 THEN new.note = upper(new.note); END IF; RETURN new; END'",
        "CREATE TRIGGER meddle BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION shout()",
        "ALTER TABLE {table} ENABLE ALWAYS TRIGGER meddle",
    ],
}


def meddled_with(transfer, target, engine, *command):
    runner = transfer.spawn(*command, fail="take-over:1:freeze")
    runner.wait_until_frozen()
    target.run(*(statement.format(table="t") for statement in MEDDLING[engine]))
    runner.thaw()
    result = runner.wait(expect=5)
    target.run("DROP TRIGGER meddle" + (" ON t" if engine == "postgres" else ""))
    return result


@pytest.mark.parametrize(
    ("engine", "key", "command", "said"),
    [
        ("postgres", "id", ("verify", "job", "--repair"), "t, different: id = 7"),
        ("sqlite", "id", ("sync", "job"), "t: 0 missing, 0 extra, 1 different"),
        ("sqlite", "tag", ("sync", "job"), "t, different: tag = k7"),
        ("sqlite", None, ("verify", "job", "--repair"), "t: 1 missing"),
    ],
)
def test_a_repair_that_the_target_alters_exits_5_and_the_next_one_mends_it(
    transfer, database, postgres, engine, key, command, said
):
    target = database(engine)
    postgres.run(
        "CREATE TABLE t AS SELECT id, 'k' || id AS tag, 'old' AS note FROM generate_series(1, 1500) id",
        f"ALTER TABLE t ADD PRIMARY KEY ({key})" if key else "SELECT 1",
    )
    transfer.start(postgres, target)
    postgres.run(f"UPDATE t SET note = 'new' WHERE id < {10 if engine == 'postgres' else 1400}")
    assert said in meddled_with(transfer, target, engine, *command).err
    assert (postgres.rows("t") - target.rows("t")).total() == 1
    transfer("sync", "job")
    assert target.contents() == postgres.contents()


def test_a_repair_that_is_killed_before_it_is_read_back_is_compared_again(
    transfer, postgres, sqlite
):
    shop.fill_dense(postgres, 9)
    transfer.start(postgres, sqlite)
    postgres.run("UPDATE dense SET note = 'new'")
    transfer("sync", "job", fail="confirm", expect=KILLED)
    # As a trigger would have left it. SQLite keeps no checksum that would show this.
    sqlite.run("UPDATE dense SET note = 'NEW' WHERE id = 7")
    transfer("sync", "job")
    assert sqlite.contents() == postgres.contents()


def test_a_repair_that_fails_its_recheck_keeps_the_chunks_that_were_loaded(
    transfer, sqlite, database
):
    target = database("sqlite")
    shop.fill_dense(sqlite)
    sqlite.run("ALTER TABLE dense RENAME TO t")
    transfer.interrupt(sqlite, target, *shop.CHUNKS)
    loaded = target.ledger_chunks()
    sqlite.run("UPDATE t SET n = n + 1")
    meddled_with(transfer, target, "sqlite", "resume", "job", "--repair")
    transfer("resume", "job", "--repair")
    assert loaded < target.ledger_chunks()
    assert target.contents() == sqlite.contents()
