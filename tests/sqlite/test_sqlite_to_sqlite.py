import struct

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.command import Transfer
from tests.support.databases import Sqlite

TYPES = ["", "BLOB", "TEXT", "INTEGER", "SMALLINT", "REAL", "NUMERIC", "DECIMAL(3,1)"]
TYPES += ["DECIMAL(30,2)", "BOOLEAN", "DATE", "TIMESTAMP", "VARCHAR(2)", '"a, b"']
MIXTURES = [
    ["x'00'", "'word'", "7"],
    ["1", "'1'", "1.0"],
    ["1", "2.5", "70000"],
    ["1", "'n/a'", "9e999"],
    ["0", "1", "NULL"],
    ["0.5", "-1.0 * 0.0", "5e-324"],
    ["'it''s'", "'X''00'''", "x''"],
    ["'a' || char(0) || 'b'", "x'ff'", "-9223372036854775808"],
    ["CAST(x'63e9253431' AS TEXT)", "'fine'", "''"],
    ["CAST(x'e927' AS TEXT)", "x'e9'", "3"],
    ["'2024-01-02T03:04:05.10'", "'2024-01-02 03:04:05'", "NULL"],
]


def stored(database, table):
    """Each value with its storage class, and to the bit."""
    with database.connect() as connection:
        connection.text_factory = lambda raw: ("text", raw)
        rows = connection.execute(f"SELECT * FROM {table}").fetchall()
    exact = ([struct.pack("d", v).hex() if isinstance(v, float) else v for v in r] for r in rows)
    return sorted(map(repr, exact))


def test_every_value_keeps_its_storage_class(transfer, sqlite, database):
    target, tables = database("sqlite"), [f"t{number}" for number in range(len(MIXTURES))]
    columns = ", ".join(f"c{number} {declared}" for number, declared in enumerate(TYPES))
    for table, values in zip(tables, MIXTURES, strict=True):
        rows = ", ".join(f"({', '.join([value] * len(TYPES))})" for value in values)
        sqlite.run(f"CREATE TABLE {table} ({columns})", f"INSERT INTO {table} VALUES {rows}")
    sqlite.run(
        "CREATE TABLE strict (v ANY) STRICT",
        "INSERT INTO strict VALUES ('1'), ('2')",
        "CREATE TABLE keyed (k PRIMARY KEY, n INTEGER) WITHOUT ROWID",
        "INSERT INTO keyed VALUES (1, 1), ('1', 2), (x'31', 3), (CAST(x'ff' AS TEXT), 4)",
        "CREATE TABLE numbered (k INTEGER PRIMARY KEY, n INTEGER) WITHOUT ROWID",
        "INSERT INTO numbered VALUES (1, 1), ('one', 2)",
    )
    tables += ["strict", "keyed", "numbered"]
    assert "arrives as text" not in transfer.start(sqlite, target, "--chunk-rows", 1).out
    assert {t: stored(target, t) for t in tables} == {t: stored(sqlite, t) for t in tables}

    for table in tables[: len(MIXTURES)]:
        sqlite.run(
            f"DELETE FROM {table} WHERE rowid = 1", f"INSERT INTO {table} SELECT * FROM {table}"
        )
    sqlite.run("UPDATE keyed SET n = n + 1", "UPDATE numbered SET n = n + 1")
    transfer("sync", "job")
    assert {t: stored(target, t) for t in tables} == {t: stored(sqlite, t) for t in tables}


VALUE = st.one_of(
    st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.text(), st.binary(), st.none()
)


@settings(max_examples=2)
@given(st.lists(st.tuples(VALUE, VALUE), min_size=150, max_size=150))
def test_any_mixture_arrives_as_it_is(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("mixture")
    source, target = Sqlite(folder), Sqlite(folder)
    source.run("CREATE TABLE t (a, b NUMERIC)")
    source.insert("t", rows)
    Transfer(folder).start(source, target)
    assert stored(target, "t") == stored(source, "t")


def test_definitions_that_only_the_application_can_run_are_listed_and_the_rest_carried(
    transfer, sqlite, database
):
    target = database("sqlite")
    with sqlite.connect() as application:
        application.create_collation("own", lambda a, b: (a < b) - (a > b))
        application.create_function("twice", 1, lambda n: 2 * n, deterministic=True)
        application.executescript("""
            CREATE TABLE t (
                id INTEGER PRIMARY KEY, a TEXT DEFAULT "", b DEFAULT word, c DEFAULT [it's],
                d DEFAULT (1 -- one
                ), n INTEGER CHECK (twice(n) < 9) CHECK (n > 0), q CHECK (t.q <> 1),
                day DATE COLLATE own
            );
            CREATE INDEX by_function ON t (twice(n));
            CREATE INDEX by_collation ON t (a COLLATE own);
            INSERT INTO t (n, day) VALUES (1, '2024-01-01')""")
    transfer.start(sqlite, target)
    left = transfer.status()["tables"][0]["left_behind"]
    assert {"check t_check", "index by_function", "index by_collation"} <= set(left)
    target.run("INSERT INTO t (n) VALUES (2)")
    assert target.run("SELECT a, b, c, d FROM t") == [("", "word", "it's", 1)] * 2


def test_an_index_whose_name_the_target_has_given_away_gets_another(transfer, sqlite, database):
    target = database("sqlite")
    sqlite.run(
        "CREATE TABLE t (n INTEGER)", "CREATE INDEX by_n ON t (n)", "INSERT INTO t VALUES (1)"
    )
    target.run("CREATE TABLE other (n INTEGER)", "CREATE INDEX by_n ON other (n)")
    transfer.start(sqlite, target)
    assert target.one("SELECT count(*) FROM pragma_index_list('t')") == 1
