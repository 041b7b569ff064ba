import pytest

# A type, a value, and what DuckDB must then print.
VALUES = [
    ("boolean", "true", "true"),
    ("smallint", "-32768", "-32768"),
    ("bigint", "9223372036854775807", "9223372036854775807"),
    ("real", "1.1754944e-38", "1.1754944e-38"),
    ("real", "NaN", "nan"),
    ("float8", "0.30000000000000004", "0.30000000000000004"),
    ("float8", "-0", "-0.0"),
    ("float8", "-Infinity", "-inf"),
    ("numeric(38,10)", "-" + "9" * 28 + ".0000000001", "-" + "9" * 28 + ".0000000001"),
    ("numeric", "1e-45", "0." + "0" * 44 + "1"),
    ("numeric", "NaN", "NaN"),
    ("numeric(50,2)", "1e47", "1" + "0" * 47 + ".00"),
    ("numeric(3,-2)", "1200", "1200"),
    ("money", "-92233720368547758.08", "-92233720368547758.08"),
    ("char(5)", "ab", "ab   "),
    ("varchar(3)", "é😀 ", "é😀 "),
    ("name", "x", "x"),
    ('"char"', "x", "x"),
    ("bytea", "\\x00ff", "\\x00\\xFF"),
    ("bytea", "", ""),
    ("date", "0044-03-15 BC", "0044-03-15 (BC)"),
    ("date", "5874897-12-31", "5874897-12-31"),
    ("date", "infinity", "infinity"),
    ("date", "-infinity", "-infinity"),
    ("time", "24:00", "24:00:00"),
    ("time(3)", "01:02:03.456", "01:02:03.456"),
    ("timetz", "01:02:03+05:30", "01:02:03+05:30"),
    ("timestamp", "2021-03-04 05:06:07.999501", "2021-03-04 05:06:07.999501"),
    ("timestamp", "infinity", "infinity"),
    ("timestamp(0)", "4713-01-01 BC", "4713-01-01 (BC) 00:00:00"),
    ("timestamptz", "2022-01-01 05:30+05:30", "2022-01-01 00:00:00+00"),
    ("timestamptz", "-infinity", "-infinity"),
    ("interval", "1 mon -2 days 720:00:00.000001", "1 month -2 days 720:00:00.000001"),
    ("uuid", "ffffffff-0000-4000-8000-000000000001", "ffffffff-0000-4000-8000-000000000001"),
    ("json", '{"b": 1.10,  "b": 1e400}', '{"b": 1.10,  "b": 1e400}'),
    ("jsonb", '{"n": 9007199254740993.10}', '{"n": 9007199254740993.10}'),
    ("int[]", "{{1,2},{3,4}}", "{{1,2},{3,4}}"),
    ("char(2)[]", "[0:1]={a,NULL}", '[0:1]={"a ",NULL}'),
    ("bit(4)", "0101", "0101"),
    ("inet", "10.0.0.0/8", "10.0.0.0/8"),
    ("int4range", "[1,5)", "[1,5)"),
    ("point", "(0.1,2)", "(0.1,2)"),
    ("xml", "<a>1</a>", "<a>1</a>"),
    ("tsvector", "a:1", "'a':1"),
    ("regclass", "pg_class", "pg_class"),
    ("mood", "sad", "sad"),
    ("mood[]", "{sad}", "{sad}"),
    ("cents", "1.50", "1.50"),
    ("pair", "(1,x)", "(1,x)"),
]
OWN_TYPES = (
    "CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN cents AS numeric(6,2);"
    " CREATE TYPE pair AS (a int, b text)"
)
ODD_SETTINGS = ["DateStyle = 'SQL, DMY'", "TimeZone = 'America/Lima'", "extra_float_digits = -3"]


def create(database, values):
    columns = ", ".join(f"c{i} {kind}" for i, (kind, *_) in enumerate(values))
    database.run(OWN_TYPES, f"CREATE TABLE t (id int PRIMARY KEY, {columns})")


def fill(database, values):
    create(database, values)
    row = ", ".join(f"'{value}'" for _, value, *_ in values)
    database.run(f"INSERT INTO t VALUES (1, {row})", "INSERT INTO t (id) VALUES (2)")


def printed(database, values, cast="::text"):
    columns = ", ".join(f"c{i}{cast}" for i in range(len(values)))
    return database.run("SET TimeZone = 'UTC'", f"SELECT {columns} FROM t ORDER BY id")


def test_every_type_reaches_duckdb_exactly_by_load_and_by_repair(transfer, postgres, duck):
    fill(postgres, VALUES)
    postgres.run(*(f"ALTER DATABASE {postgres.name} SET {setting}" for setting in ODD_SETTINGS))
    expected = [tuple(text for *_, text in VALUES), (None,) * len(VALUES)]
    assert 'column "c9" (numeric) arrives as text' in transfer.start(postgres, duck).out
    assert printed(duck, VALUES) == expected
    transfer("verify", "job")
    transfer("resume", "job", "--check")
    duck.run("UPDATE t SET c0 = false")
    transfer("sync", "job")
    assert printed(duck, VALUES) == expected


BEYOND_DUCKDB = [
    ("numeric(5,1)", "NaN"),
    ("timestamp", "294276-01-01"),
    ("timestamptz", "294247-01-10 04:00:54.775807+00"),
    ("interval", "2562047788 hours"),
    ("json", '"\\ud800"'),
]


@pytest.mark.parametrize("existing", [False, True])
def test_every_type_reaches_postgres_exactly_by_load_and_by_repair(
    transfer, postgres, other_postgres, existing
):
    values = VALUES + BEYOND_DUCKDB
    values = [value for value in values if existing or value[0] != "money"]
    fill(postgres, values)
    if existing:
        create(other_postgres, values)
    expected = printed(postgres, values)
    transfer.start(postgres, other_postgres)
    assert printed(other_postgres, values) == expected
    transfer("verify", "job")
    other_postgres.run("UPDATE t SET c0 = false")
    transfer("sync", "job")
    assert printed(other_postgres, values) == expected


@pytest.mark.parametrize("value", BEYOND_DUCKDB[:-1], ids=lambda value: value[0])
def test_a_column_with_a_value_beyond_duckdbs_type_arrives_as_text(transfer, postgres, duck, value):
    """Trap C2."""
    fill(postgres, [value])
    assert "arrives as text" in transfer.start(postgres, duck).out
    assert printed(duck, [value]) == printed(postgres, [value])


@pytest.mark.parametrize("value", BEYOND_DUCKDB, ids=lambda value: value[0])
def test_such_a_value_that_comes_after_the_plan_stops_the_run_by_name(
    transfer, postgres, duck, value
):
    create(postgres, [value])
    transfer.start(postgres, duck)
    postgres.run(f"INSERT INTO t VALUES (1, '{value[1]}')")
    assert 'Table t, column "c0", key id = 1' in transfer("sync", "job", expect=1).err
    assert duck.rows("t") == {}


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        ("float8", "0", "-0"),
        ("interval", "1 mon", "30 days"),
        ("numeric", "1.0", "1.00"),
        ("text", "a", "a "),
    ],
)
@pytest.mark.parametrize("into", ["duckdb", "postgres"])
def test_values_that_are_equal_but_not_the_same_are_told_apart(
    transfer, postgres, database, into, kind, one, other
):
    target = database(into)
    postgres.run(f"CREATE TABLE t (v {kind}); INSERT INTO t VALUES ('{one}'), ('{other}')")
    transfer.start(postgres, target)
    before = sorted(target.run("SELECT v::text FROM t"))
    postgres.run(f"TRUNCATE t; INSERT INTO t VALUES ('{one}'), ('{one}')")
    transfer("verify", "job", expect=5)
    transfer("sync", "job")
    assert len(set(target.run("SELECT v::text FROM t"))) == 1
    postgres.run(f"TRUNCATE t; INSERT INTO t VALUES ('{one}'), ('{other}')")
    transfer("sync", "job")
    assert sorted(target.run("SELECT v::text FROM t")) == before


def test_names_that_duckdb_cannot_tell_apart_are_kept_apart(transfer, postgres, duck):
    postgres.run('CREATE TABLE t AS SELECT 1 AS a, 2 AS "A"; CREATE TABLE "T" AS SELECT 3 AS a')
    assert 'column "A" is named "A_559aead0"' in transfer.start(postgres, duck).out
    assert duck.contents() == {"T": {(3,): 1}, "t_e3b98a4d": {(1, 2): 1}}


def test_a_database_in_another_encoding_arrives_as_the_same_text(
    transfer, database, postgres, duck
):
    latin = database("postgres", options="ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    latin.run("CREATE TABLE t AS SELECT 'café' AS s")
    for target in (postgres, duck):
        transfer.start(latin, target, name=target.__class__.__name__)
        assert target.run("SELECT * FROM t") == [("café",)]


@pytest.mark.parametrize("kind", ["price", "price[]", "pair"])
def test_a_type_of_the_same_name_that_would_round_is_turned_down(
    transfer, postgres, other_postgres, kind
):
    for side, scale in ((postgres, 4), (other_postgres, 2)):
        side.run(
            f"CREATE DOMAIN price AS numeric(10,{scale}); CREATE TYPE pair AS (a price)",
            f"CREATE TABLE t (p {kind})",
        )
    assert 'column "p"' in transfer.start(postgres, other_postgres, expect=1).err


def test_a_wider_existing_column_takes_the_extremes(transfer, postgres, other_postgres):
    postgres.run("CREATE TABLE t AS SELECT '294276-01-01'::timestamp(3) a, '24:00'::time(3) b")
    other_postgres.run("CREATE TABLE t (a timestamp, b time)")
    transfer.start(postgres, other_postgres)
    assert other_postgres.one("SELECT t::text FROM t") == postgres.one("SELECT t::text FROM t")


@pytest.mark.parametrize("feed", [(), ("--capture", "log")], ids=["bare", "log"])
def test_a_renamed_table_changes_a_regclass_value(transfer, postgres, duck, feed):
    postgres.run(
        "CREATE DOMAIN ref AS regclass; CREATE VIEW old AS SELECT 1",
        "CREATE TABLE t AS SELECT 'old'::regclass::ref AS r",
    )
    transfer.start(postgres, duck, *feed)
    postgres.run("ALTER VIEW old RENAME TO new")
    transfer("sync", "job")
    assert duck.run("FROM t") == [("new",)]


def test_backslashes_arrive_whatever_the_servers_take_them_for(transfer, postgres, other_postgres):
    postgres.run(
        r"""CREATE TYPE kind AS ENUM ('a\b');
        CREATE TABLE "t\n" (k kind, p text DEFAULT 'C:\dir' CHECK (p <> 'x\y'));
        COMMENT ON TABLE "t\n" IS 'D:\new'; INSERT INTO "t\n" VALUES ('a\b', 'E:\tmp')"""
    )
    for side in (postgres, other_postgres):
        side.run(f"ALTER DATABASE {side.name} SET standard_conforming_strings = off")
    transfer.start(postgres, other_postgres)
    transfer("sync", "job")
    other_postgres.run(r'INSERT INTO "t\n" DEFAULT VALUES')
    assert other_postgres.contents() == {r"t\n": {(r"a\b", r"E:\tmp"): 1, (None, r"C:\dir"): 1}}
    comment = "SELECT obj_description(oid) FROM pg_class WHERE relname ~ '^t.n$'"
    assert other_postgres.one(comment) == r"D:\new"


def test_a_character_that_the_target_lacks_is_a_bad_value(transfer, postgres, database):
    latin = database("postgres", options="ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    postgres.run(
        """CREATE TYPE coin AS ENUM ('£', '€');
        CREATE TABLE t (id text PRIMARY KEY, "in €" text DEFAULT '€', c coin, j jsonb);
        COMMENT ON TABLE t IS '€'; CREATE INDEX dear ON t (id) WHERE id > '€';
        INSERT INTO t VALUES ('a', 'café', '£', NULL), ('b', '5 €', NULL, NULL)"""
    )
    failed = transfer.start(postgres, latin, expect=1).err
    assert "key id = 'b': the text has a character that the target's LATIN1 lacks" in failed
    postgres.run(
        """INSERT INTO t VALUES ('€', '', NULL, NULL), ('c', '', '€', NULL), ('d', '', NULL, '"😀"')"""
    )
    summary = transfer("resume", "job", "--on-bad-value", "reject").out
    for part in ("default of in €", "comment", "index dear"):
        assert part in summary
    assert latin.rows("t") == {("a", "café", "£", None): 1}
    assert latin.one("SELECT count(*) FROM _transfer_rejects") == 4
    postgres.run("""DELETE FROM t WHERE id > 'b'; UPDATE t SET "in €" = 'é'""")
    transfer("sync", "job")
    assert (len(latin.rows("t")), latin.rows("_transfer_rejects")) == (2, {})


def test_a_number_that_only_the_targets_column_holds_is_a_difference(
    transfer, postgres, other_postgres
):
    for name, key in (("keyed", ", PRIMARY KEY (id)"), ("keyless", "")):
        postgres.run(f"CREATE TABLE {name} (id int, a int, b numeric(4,1), c smallint{key})")
        postgres.run(f"INSERT INTO {name} SELECT n, n, n, n FROM generate_series(1, 4) n")
        other_postgres.run(
            f"CREATE TABLE {name} (id numeric(14,2), a numeric(6,2), b numeric(9,3), c bigint{key})"
        )
    transfer.start(postgres, other_postgres)
    for name in ("keyed", "keyless"):
        for row, change in enumerate(("id = 0.5", "a = 2.25", "b = 99999.125", "c = 2 ^ 40"), 1):
            other_postgres.run(f"UPDATE {name} SET {change} WHERE id = {row}")
    transfer("verify", "job", expect=5)
    transfer("verify", "job", "--repair")
    assert other_postgres.contents() == postgres.contents()


def test_a_column_that_would_alter_values_is_named_with_one_that_would_not(
    transfer, postgres, other_postgres
):
    postgres.run("""CREATE TABLE t AS SELECT '{"b": 1, "a": 2}'::json prefs""")
    other_postgres.run("CREATE TABLE t (prefs jsonb)")
    words = " ".join(transfer.start(postgres, other_postgres, expect=1).err.split())
    assert '"prefs" is jsonb in the target, which may reorder keys' in words
    other_postgres.run(f"ALTER TABLE t ALTER prefs TYPE {words.split('make it ')[1].split()[0]}")
    transfer.start(postgres, other_postgres)
    assert other_postgres.one("SELECT prefs::text FROM t") == '{"b": 1, "a": 2}'
