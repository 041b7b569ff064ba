"""Verify and repair against a PostgreSQL target."""


def test_a_fraction_added_to_an_integer_in_the_target_is_not_rounded_away(
    transfer, postgres, other_postgres
):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (7, 10)")
    other_postgres.run("CREATE TABLE t (id int PRIMARY KEY, n numeric(20,2))")
    transfer.start(postgres, other_postgres)
    transfer("verify", "job")
    other_postgres.run("UPDATE t SET n = 10.4")
    assert "id = 7" in transfer("verify", "job", expect=5).out
    transfer("verify", "job", "--repair")
    assert other_postgres.one("SELECT n::text FROM t") == "10.00"


def test_rows_too_wide_to_wait_in_memory_are_repaired_once(transfer, postgres, other_postgres):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY, s text)")
    postgres.run("INSERT INTO t SELECT generate_series(1, 9), ''")
    transfer.start(postgres, other_postgres, "--chunk-rows", 3)
    postgres.run("UPDATE t SET s = repeat('x', CASE id WHEN 5 THEN 17000000 ELSE id END)")
    transfer("verify", "job", "--repair")
    lengths = "SELECT id, length(s) FROM t ORDER BY id"
    assert other_postgres.run(lengths) == postgres.run(lengths)
