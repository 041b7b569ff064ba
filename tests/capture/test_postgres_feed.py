"""PostgreSQL's log: the rows that other tools get wrong, and every way to lose a slot."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import pytest

from tests.support import shop
from tests.support.command import KILLED
from tests.support.databases import Postgres
from tests.support.servers import PostgresServer, wait_for

LOG = ("--capture", "log")
KEYED = "CREATE TABLE t (id int PRIMARY KEY, v int)"


def synced(transfer, *arguments):
    return transfer("sync", "job", "--json", *arguments).json["feed"]["last_round"]


def as_text(database):
    return {
        table: sorted(database.run(f'SELECT t::text FROM ONLY "{table}" t'))
        for table in database.tables()
    }


def test_a_runner_leaves_the_slot_alone_until_it_holds_the_ledger(transfer, postgres, duck):
    postgres.run(KEYED, "INSERT INTO t VALUES (1, 1)")
    transfer.start(postgres, duck, *LOG, fail="create-tables", expect=KILLED)
    slot = (
        "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE database = current_database()"
    )
    postgres.run("INSERT INTO t VALUES (2, 2)")
    made = postgres.one(slot)
    transfer("resume", "job", fail="take-over", expect=KILLED)
    assert postgres.one(slot) == made
    transfer("resume", "job")
    assert duck.contents() == postgres.contents()


def test_a_cutover_sees_an_open_write_beneath_a_view(transfer, postgres, duck):
    postgres.run(KEYED, "CREATE VIEW v AS SELECT * FROM t")
    transfer.start(postgres, duck, *LOG, "--table", "v")
    cutover = ("cutover", "job", "--quiet-seconds", 0, "--json")
    with postgres.connect() as writer:
        writer.execute("BEGIN; INSERT INTO t VALUES (1, 1)")
        assert transfer(*cutover, expect=3).codes == ["still-writing"]
        writer.execute("COMMIT")
    transfer(*cutover)
    assert duck.run("FROM v") == [(1, 1)]


def test_changes_that_the_log_spells_oddly_arrive_exactly(transfer, postgres, other_postgres):
    postgres.run(
        "CREATE TABLE toasted (id int PRIMARY KEY, v int, s text)",
        "ALTER TABLE toasted ALTER s SET STORAGE EXTERNAL",
        "INSERT INTO toasted VALUES (1, 0, repeat('x', 9000))",
        "CREATE TABLE long_key (pad text, k text PRIMARY KEY, v int)",
        "ALTER TABLE long_key ALTER k SET STORAGE EXTERNAL",
        "INSERT INTO long_key VALUES (NULL, repeat('k', 2500), 0)",
        "CREATE TABLE required (id int PRIMARY KEY, s text NOT NULL)",
        "INSERT INTO required VALUES (1, 'a')",
        "CREATE TABLE made (id int PRIMARY KEY, v int, g int GENERATED ALWAYS AS (v + 1) STORED)",
        "INSERT INTO made VALUES (1, 1)",
        "CREATE TABLE spans (id int PRIMARY KEY, i interval)",
        "CREATE TABLE copied (id int PRIMARY KEY)",
        "CREATE TYPE mood AS ENUM ('sad', 'glad')",
        "CREATE TABLE odd_keys (n numeric, f float8, c char(3), b bytea, m mood, a int[], t timestamptz,"
        " ok bool, i inet, v int, PRIMARY KEY (n, f, c, b, m, a, t, ok, i))",
        r"INSERT INTO odd_keys SELECT 1.0, 0, 'a', '\x00', 'sad', '{1}', 'infinity', true, '::1', 0",
        r"INSERT INTO odd_keys SELECT 2, 0.1, '', '\x5c', 'glad', '{}', now(), false, '10.0.0.1', 0",
    )
    transfer.start(postgres, other_postgres, *LOG)
    postgres.run(
        "INSERT INTO toasted VALUES (2, 0, repeat('y', 9000))",
        "UPDATE toasted SET v = 1",
        "UPDATE toasted SET id = 3 WHERE id = 1",
        "UPDATE long_key SET v = 1",
        "DELETE FROM required",
        "UPDATE made SET v = 5",
        "INSERT INTO spans VALUES (1, '1 mon'), (2, '30 days'), (3, '720 hours'), (4, '-1 mon +1 day')",
        "UPDATE odd_keys SET n = 1.00, f = '-0' WHERE ok",
        "UPDATE odd_keys SET v = 1",
    )
    with (
        postgres.connect() as connection,
        connection.cursor().copy("COPY copied FROM STDIN") as rows,
    ):
        rows.write("1\n2\n3\n")
    transfer("sync", "job", fail="round:2", expect=KILLED)

    assert synced(transfer)["compared"] == {}
    assert as_text(other_postgres) == as_text(postgres)


def test_odd_keys_are_found_in_another_engine(transfer, postgres, duck):
    postgres.run(
        "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
        "CREATE TABLE t (k text COLLATE loose, n numeric(5,2), d date, b bytea, PRIMARY KEY (k, n, d, b))",
        "INSERT INTO t VALUES ('a', 1.5, '2024-02-29', 'x'), ('b', 2, '2024-01-01', '')",
    )
    transfer.start(postgres, duck, *LOG)
    postgres.run("UPDATE t SET k = 'A' WHERE k = 'a'", "DELETE FROM t WHERE k = 'b'")

    assert synced(transfer)["compared"] == {}
    assert duck.contents() == postgres.contents()


def test_what_the_log_does_not_say_is_found_by_comparing(transfer, postgres, duck):
    names = ["emptied", "rewritten", "remade", "readded", "unpublished", "untouched"]
    for name in names:
        postgres.run(KEYED.replace(" t ", f" {name} "), f"INSERT INTO {name} VALUES (1, 1)")
    postgres.run(
        "CREATE TYPE mood AS ENUM ('sad')",
        "CREATE TABLE relabelled (id int PRIMARY KEY, m mood); INSERT INTO relabelled VALUES (1, 'sad')",
        "CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY); INSERT INTO unlogged VALUES (1), (2)",
        "CREATE VIEW total AS SELECT sum(v)::int FROM emptied",
        "CREATE TABLE filtered AS SELECT generate_series(1, 5) id; ALTER TABLE filtered ADD PRIMARY KEY (id)",
    )
    text = "capture = 'log'\ntable = ['*', 'total']\nmap.filtered.where = 'id IN (SELECT v FROM emptied)'"
    transfer("start", transfer.job_file(postgres, duck, text))
    [slot] = postgres.slots()
    postgres.run(
        "BEGIN; INSERT INTO emptied VALUES (2, 2); TRUNCATE emptied; INSERT INTO emptied VALUES (3, 3); END",
        "ALTER TABLE rewritten ALTER v TYPE int USING v + 1",
        "DROP TABLE remade; " + KEYED.replace(" t ", " remade "),
        "INSERT INTO remade VALUES (5, 5)",
        "ALTER TABLE readded DROP v, ADD v int DEFAULT 9",
        f"ALTER PUBLICATION {slot} DROP TABLE unpublished",
        "UPDATE unpublished SET v = 7",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'",
        "DELETE FROM unlogged WHERE id = 1",
    )

    assert "untouched" not in synced(transfer)["compared"]
    assert duck.contents() == postgres.contents() | {"total": {(3,): 1}, "filtered": {(3,): 1}}
    postgres.run("UPDATE remade SET v = 6", "UPDATE unpublished SET v = 8")
    assert synced(transfer)["compared"].keys() == {"total", "filtered"}
    assert duck.run("SELECT a.v, b.v FROM remade a, unpublished b") == [(6, 8)]


def test_partitions_may_come_and_go(transfer, postgres, duck):
    postgres.run(
        f"{KEYED} PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20)",
        "INSERT INTO t VALUES (1, 1), (2, 2), (11, 11)",
    )
    transfer.start(postgres, duck, *LOG)
    steps = {
        "UPDATE t SET id = 12 WHERE id = 1; CREATE TABLE more AS SELECT 21 id, 0 v;"
        " ALTER TABLE more ALTER id SET NOT NULL;"
        " ALTER TABLE t ATTACH PARTITION more FOR VALUES FROM (20) TO (30)": False,
        "ALTER TABLE t DETACH PARTITION more; UPDATE more SET v = 1;"
        " ALTER TABLE t ATTACH PARTITION more FOR VALUES FROM (20) TO (30)": True,
        "TRUNCATE high": True,
        "DROP TABLE low": True,
    }
    for step, compared in steps.items():
        postgres.run(step)
        assert bool(synced(transfer)["compared"]) == compared
        assert duck.rows("t") == postgres.rows("t")


def test_tables_with_no_key_stay_writable_and_exact(transfer, postgres, duck):
    postgres.run(
        "CREATE TABLE bare (a int, b int); INSERT INTO bare VALUES (1, 1)",
        "CREATE TABLE whole (a int, b int); ALTER TABLE whole REPLICA IDENTITY FULL",
        "CREATE TABLE deferred (a int PRIMARY KEY DEFERRABLE, b int); INSERT INTO deferred VALUES (1, 1)",
    )
    told = transfer.start(postgres, duck, *LOG).err
    assert "bare has no replica identity" in told
    assert "deferred has no replica identity" in told
    postgres.run(
        "UPDATE bare SET b = 2; UPDATE deferred SET b = 2",
        "INSERT INTO whole VALUES (1, NULL), (1, NULL)",
        "DELETE FROM whole WHERE ctid = (SELECT min(ctid) FROM whole)",
    )
    assert synced(transfer)["compared"].keys() == {"bare", "deferred"}
    assert duck.contents() == postgres.contents()

    # Rows that are only added are found without comparing, even around an open subtransaction.
    with postgres.connect() as slow:
        slow.execute("BEGIN; SAVEPOINT s; INSERT INTO bare VALUES (7, 7); RELEASE s")
        postgres.run("INSERT INTO bare VALUES (8, 8), (8, 8)")
        assert synced(transfer)["compared"] == {}
        assert duck.contents() == postgres.contents()
        slow.execute("COMMIT")
    postgres.run("DELETE FROM bare WHERE a = 1")
    assert synced(transfer)["compared"].keys() == {"bare"}
    assert duck.contents() == postgres.contents()


def test_a_table_that_loses_its_key_is_taken_out_of_the_publication(transfer, postgres, duck):
    postgres.run(KEYED, "INSERT INTO t VALUES (1, 1)")
    transfer.start(postgres, duck, *LOG, "--table", "t")
    postgres.run("ALTER TABLE t DROP CONSTRAINT t_pkey")
    assert transfer("sync", "job", "--json", expect=3).codes == ["schema-changed"]
    postgres.run("UPDATE t SET v = 2")
    transfer("sync", "job", "--reload", "t")
    assert duck.contents() == postgres.contents()

    postgres.run("ALTER TABLE t ADD PRIMARY KEY (id)")
    transfer("sync", "job")
    postgres.run("UPDATE t SET v = 3")
    assert synced(transfer)["compared"] == {}
    assert duck.contents() == postgres.contents()

    # Nor does a table that has left the job stay in it.
    postgres.run("ALTER TABLE t RENAME TO old", KEYED)
    transfer("sync", "job")
    postgres.run("ALTER TABLE old DROP CONSTRAINT t_pkey", "UPDATE old SET v = 4")


def test_a_write_from_before_a_table_was_published_is_not_lost(transfer, postgres, duck):
    postgres.run(KEYED)
    transfer.start(postgres, duck, *LOG)
    postgres.run("CREATE TABLE later (id int PRIMARY KEY)")
    with postgres.connect() as slow:
        slow.execute("BEGIN; INSERT INTO later VALUES (1)")
        transfer("sync", "job")
        transfer("sync", "job")
        slow.execute("COMMIT")
    transfer("sync", "job")
    assert duck.rows("later") == {(1,): 1}


def test_rows_that_move_between_physical_chunks_are_repaired(transfer, postgres, duck):
    postgres.run(
        "CREATE TABLE t AS SELECT generate_series(1, 2000) id",
        "ALTER TABLE t REPLICA IDENTITY FULL; DELETE FROM t WHERE id <= 500",
    )
    transfer.interrupt(postgres, duck, *LOG, "--chunk-rows", 200, chunks=4)
    postgres.run("VACUUM FULL t")
    transfer("resume", "job")
    assert duck.contents() == postgres.contents()


def test_a_commit_that_is_seen_before_it_is_on_disk_is_in_the_round(transfer, postgres, duck):
    postgres.run(KEYED)
    transfer.start(postgres, duck, *LOG)
    postgres.run("ALTER SYSTEM SET wal_writer_delay = '10s'", "SELECT pg_reload_conf()")
    try:
        postgres.run("SET synchronous_commit = off", "INSERT INTO t VALUES (1, 1)")
        transfer("sync", "job")
    finally:
        postgres.run("ALTER SYSTEM RESET wal_writer_delay", "SELECT pg_reload_conf()")
    assert duck.rows("t") == {(1, 1): 1}


def test_the_slot_moves_on_while_the_tables_are_quiet(transfer, postgres, other_postgres, duck):
    postgres.run(KEYED)
    transfer.start(postgres, duck, *LOG)
    passed = "SELECT {} >= '{}' FROM pg_replication_slots WHERE database = current_database()"

    other_postgres.run("CREATE TABLE other AS SELECT generate_series(1, 400000) n")
    written = postgres.one("SELECT pg_current_wal_lsn()")
    feed = transfer.status()["feed"]
    assert feed["held_bytes"] > 16 << 20
    assert "growing" in feed["warning"]
    transfer("sync", "job")
    assert postgres.one(passed.format("confirmed_flush_lsn", written))

    runner = transfer.follow()
    postgres.run("CREATE TEMPORARY TABLE other AS SELECT 1", "CHECKPOINT")
    wait_for(lambda: postgres.one(passed.format("restart_lsn", written)))
    transfer("stop", "job")
    runner.wait(0)
    assert transfer.status()["feed"]["warning"] is None

    transfer("remove", "job")
    assert postgres.slots() == postgres.run("SELECT pubname FROM pg_publication") == []


@pytest.mark.parametrize("loss", ["dropped", "recreated", "unpublished"])
def test_a_lost_slot_is_refused_and_repaired_in_place(transfer, postgres, other_postgres, loss):
    postgres.run(KEYED, "INSERT INTO t VALUES (0, 0)")
    transfer.start(postgres, other_postgres, *LOG)
    [slot], writer = postgres.slots(), other_postgres.one("SELECT xmin::text FROM t")
    lose = f"SELECT pg_drop_replication_slot('{slot}')"
    postgres.run(f"DROP PUBLICATION {slot}" if loss == "unpublished" else lose)
    postgres.run("INSERT INTO t VALUES (1, 1)")
    if loss == "recreated":
        postgres.run(f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")

    assert ("log-gone" in transfer("status", "job").out) == (loss == "dropped")
    before = other_postgres.everything()
    for command in ("sync", "follow"):
        assert transfer(command, "job", "--json", expect=3).codes == ["log-gone"]
    assert other_postgres.everything() == before
    transfer("resume", "job", "--repair")
    postgres.run("INSERT INTO t VALUES (2, 2)")
    assert synced(transfer)["compared"] == {}
    assert other_postgres.contents() == postgres.contents()
    assert other_postgres.one("SELECT xmin::text FROM t WHERE id = 0") == writer


def test_a_server_of_its_own_waits_invalidates_and_is_restored(transfer, own_postgres_server, duck):
    server = own_postgres_server
    source = Postgres(server)
    source.run(KEYED)
    transfer.start(source, duck, *LOG)

    # A commit that waits for a standby is in the log, but no view can see it yet.
    source.run("ALTER SYSTEM SET synchronous_standby_names = 'absent'", "SELECT pg_reload_conf()")
    seen_waiting = Event()

    def insert_until_stuck():
        for number in count(1000):
            source.run(f"INSERT INTO t VALUES ({-number}, 0)")
            if seen_waiting.is_set():
                break
        return -number

    with ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(insert_until_stuck)
        try:
            wait_for(
                lambda: source.run("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
            )
            source.run("SET synchronous_commit = local", "INSERT INTO t VALUES (1, 1)")
            transfer("sync", "job")
            early = duck.rows("t")
        finally:
            seen_waiting.set()
            source.run("ALTER SYSTEM RESET synchronous_standby_names", "SELECT pg_reload_conf()")
    transfer("sync", "job")
    assert ((1, 1) in early, duck.rows("t") - early) == (True, {(stuck.result(), 0): 1})

    source.run("ALTER SYSTEM SET max_slot_wal_keep_size = '1MB'", "SELECT pg_reload_conf()")
    for number in range(2, 99):
        source.run(f"INSERT INTO t VALUES ({number}, 0)", "SELECT pg_switch_wal()", "CHECKPOINT")
        if source.one("SELECT wal_status FROM pg_replication_slots") == "lost":
            break
    refusal = transfer("sync", "job", "--json", expect=3)
    assert (refusal.codes, "invalidated" in refusal.err) == (["log-gone"], True)
    source.run("ALTER SYSTEM RESET max_slot_wal_keep_size", "SELECT pg_reload_conf()")
    transfer("sync", "job", "--repair")
    assert duck.contents() == source.contents()

    # A copy of the files has the slot too, and is then written to until its log is the longer.
    server.back_up()
    source.run("INSERT INTO t VALUES (300, 0)")
    transfer("sync", "job")
    server.restore()
    source.run("INSERT INTO t SELECT generate_series(400, 5000), 0")
    assert transfer("sync", "job", "--json", expect=3).codes == ["source-replaced"]
    transfer("start", "job", "--clear-target")
    assert duck.contents() == source.contents()
    assert len(source.slots()) == 1


def test_requirements_are_listed_with_their_statements(transfer, duck, newer):
    server = PostgresServer(logical=False, newer=newer)
    try:
        source = Postgres(server)
        source.run(KEYED)
        role, url = source.role()
        source.run(f"GRANT SELECT ON t TO {role}")
        source.run(f"ALTER ROLE {role} SET default_transaction_read_only = on")
        shown = transfer("plan", "job", "--from", url, "--to", duck.url, *LOG, expect=1).out
        statements = [line.strip() for line in shown.splitlines() if line.endswith(";")]
        assert [s.split()[1] for s in statements] == ["SYSTEM", "ROLE", "PUBLICATION"]
        assert "wal_level" in transfer.start(url, duck, *LOG, expect=1).err
        assert source.one("SHOW wal_level") == "replica"

        source.run(*statements)
        server.stop()
        server.start()
        transfer.environment["TRANSFER_SOURCE_PASSWORD"] = "secret"
        transfer.start(url, duck, *LOG)
        source.run("INSERT INTO t VALUES (1, 1)")
        assert synced(transfer)["compared"] == {}
        assert duck.contents() == source.contents()
        transfer("remove", "job")
        assert source.run("SELECT pubname FROM pg_publication") == [("transfer_job",)]
    finally:
        server.close()


def test_a_start_that_fails_leaves_no_slot(transfer, postgres, other_postgres):
    postgres.run(KEYED, "INSERT INTO t VALUES (1, 70000)")
    other_postgres.run("CREATE TABLE t (id int, v smallint); INSERT INTO t VALUES (0, 0)")
    transfer.start(postgres, other_postgres, *LOG, expect=3)
    transfer.start(postgres, other_postgres, *LOG, "--clear-target", expect=1)
    assert postgres.slots() == postgres.run("SELECT pubname FROM pg_publication") == []

    postgres.run("UPDATE t SET v = 7")
    transfer("resume", "job", fail="before-fence:1:stop", expect=4)
    assert postgres.slots() == []
    transfer("resume", "job")
    assert other_postgres.contents() == postgres.contents()


def test_one_large_transaction_is_not_held_in_memory(transfer, postgres, other_postgres):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY, s text)")
    transfer.start(postgres, other_postgres, *LOG)
    postgres.run("INSERT INTO t SELECT n, repeat('x', 1500) FROM generate_series(1, 220000) n")
    runner = transfer.spawn("sync", "job")
    assert runner.peak_megabytes() < 300
    runner.wait()
    sums = "SELECT count(*), sum(id), sum(length(s)) FROM t"
    assert other_postgres.run(sums) == postgres.run(sums)


@pytest.mark.parametrize("staged", [(), ("--staged",)])
def test_a_sync_finishes_a_load_and_leaves_the_target_up_to_date(transfer, postgres, duck, staged):
    shop.fill_dense(postgres)
    postgres.run(KEYED)
    transfer.interrupt(postgres, duck, *LOG, *shop.CHUNKS, *staged)
    duck.run("INSERT INTO t VALUES (1, 1)")
    postgres.run("DELETE FROM dense WHERE id % 2 = 0")
    transfer("sync", "job")
    assert duck.contents() == postgres.contents()
