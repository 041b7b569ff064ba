"""PostgreSQL text that has no UTF-8 form."""

import pytest

ASCII = "ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0"


def as_bytes(database, *columns, table="t"):
    listed = ", ".join(f"convert_to({column}::text, 'SQL_ASCII')" for column in columns)
    return sorted(database.run(f"SELECT {listed} FROM {table}"), key=repr)


@pytest.mark.parametrize("mapping", ["", "[map.t]\ncompute.twice = 'n * 2'"])
def test_any_bytes_arrive_between_two_sql_ascii_databases(transfer, database, mapping):
    source, target = (database("postgres", options=ASCII) for _ in range(2))
    source.run(
        "CREATE TABLE t (k text PRIMARY KEY, n int, c char(6), a text[], j json)",
        r"""INSERT INTO t SELECT E'k\xe9"%41\\' || n, n, E'caf\xe9', ARRAY[E'\xff', E'\xc3\xa9'],
            E'["\xe9"]' FROM generate_series(1, 30) n""",
    )
    columns = "k", "n", "c", "a", "j"
    job = transfer.job_file(source, target, f"capture = 'log'\nchunk_rows = 7\n{mapping}")
    transfer("start", job)
    assert as_bytes(target, *columns) == as_bytes(source, *columns)
    source.run(r"UPDATE t SET c = E'\xe8' WHERE n < 4", "DELETE FROM t WHERE n > 27")
    transfer("sync", "job")
    assert as_bytes(target, *columns) == as_bytes(source, *columns)
    target.run(r"UPDATE t SET c = E'\xe7' WHERE n = 9")
    transfer("verify", "job", "--repair")
    assert as_bytes(target, *columns) == as_bytes(source, *columns)


@pytest.mark.parametrize(
    ("options", "into"),
    [
        (ASCII, "postgres"),
        (ASCII, "duckdb"),
        (ASCII.replace("SQL_ASCII", "WIN1252"), "duckdb"),
    ],
    ids=["ascii-postgres", "ascii-duckdb", "win1252-duckdb"],
)
def test_elsewhere_they_are_a_bad_value_whose_row_can_be_set_aside(
    transfer, database, options, into
):
    source, target = database("postgres", options=options), database(into)
    good, bad = (r"\xc3\xa9", r"\xe9") if options == ASCII else (r"\xe9", r"\xc3\x8d")
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, s text)",
        f"INSERT INTO t VALUES (1, E'caf{good}'), (2, E'caf{bad}'), (3, NULL)",
    )
    failed = transfer.start(source, target, expect=1).err
    assert 'column "s"' in failed
    assert "id = 2" in failed
    assert "resume --on-bad-value reject" in failed
    transfer("resume", "job", "--on-bad-value", "reject")
    assert target.run("SELECT * FROM t ORDER BY id") == [(1, "café"), (3, None)]
    assert target.run("SELECT row_key, column_name FROM _transfer_rejects") == [("id = 2", "s")]
