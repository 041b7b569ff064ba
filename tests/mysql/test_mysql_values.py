import re
import struct
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

WIDE = "9" * 35 + "." + "1" * 30
POINT = struct.pack("<IBIdd", 0, 1, 1, 1, 2)
AN_ID = "123e4567-e89b-12d3-a456-426655440000"
# A type, a value in SQL, and what must arrive.
VALUES = [
    ("tinyint(1)", "-4", -4),  # Trap C8.
    ("tinyint unsigned", "255", 255),
    ("mediumint", "-8388608", -8388608),
    ("int(6) unsigned zerofill", "42", 42),
    ("bigint", str(-(2**63)), -(2**63)),
    ("bigint unsigned", str(2**64 - 1), 2**64 - 1),
    ("float", "16777215", 16777215.0),
    ("float(9,3)", "100.125", 100.125),
    ("double", "1.7976931348623157e308", 1.7976931348623157e308),
    ("double", "5e-324", 5e-324),
    ("double", "0.30000000000000004", 0.30000000000000004),
    ("decimal(38,10)", "-1234567890123456789012345678.0123456789", None),
    ("decimal(65,30)", WIDE, WIDE),
    ("date", "'0001-01-01'", date(1, 1, 1)),
    ("datetime(6)", "'9999-12-31 23:59:59.999999'", datetime.max),
    ("timestamp(3)", "'2022-01-01 05:30:00.125'", datetime(2022, 1, 1, 0, 0, 0, 125000, UTC)),
    ("time(2)", "'-100:30:00'", timedelta(hours=-100.5)),  # Trap C5.
    ("time(2)", "'-00:00:01.25'", timedelta(seconds=-1.25)),
    ("time", "'838:59:59'", timedelta(hours=838, minutes=59, seconds=59)),
    ("year", "0", 0),
    ("year", "2155", 2155),
    ("bit(1)", "1", 1),
    ("bit(64)", str(2**64 - 1), 2**64 - 1),
    ("enum('p','it''s','a\\\\b')", "'a\\\\b'", "a\\b"),
    ("set('a','b')", "'b,a'", "a,b"),
    ("set('a','b')", "''", ""),
    ("binary(4)", "x'275c'", b"'\\\0\0"),
    ("blob", "REPEAT(x'00fbff', 100)", b"\0\xfb\xff" * 100),
    ("point", "POINT(1, 2)", POINT),
    ("char(5)", "'é😀'", "é😀"),
    ("varchar(5)", "'a '", "a "),
    ("mediumtext", "REPEAT('é', 40000)", "é" * 40000),
    ("tinytext CHARACTER SET latin1", "REPEAT('€', 255)", "€" * 255),
    ("varchar(5) CHARACTER SET sjis", "'名前'", "名前"),
    ("varchar(5) CHARACTER SET utf16", "'😀'", "😀"),
    ("json", """'{"a": [1, null]}'""", '{"a": [1, null]}'),
]
MARIADB_VALUES = [
    ("uuid", f"'{AN_ID}'", UUID(AN_ID)),
    ("inet6", "'::ffff:1.2.3.4'", "::ffff:1.2.3.4"),
]


@pytest.fixture
def every_type(mysql):
    """A row of values between two of NULLs. Returns what each should be."""
    cases = VALUES + MARIADB_VALUES * mysql.is_mariadb
    columns = ", ".join(f"c{i} {kind} NULL" for i, (kind, _, _) in enumerate(cases))
    mysql.run(
        "SET time_zone = '+05:30'",
        f"CREATE TABLE t (id int PRIMARY KEY, {columns})",
        "INSERT INTO t (id) VALUES (0), (2)",
        f"INSERT INTO t VALUES (1, {', '.join(sql for _, sql, _ in cases)})",
    )
    return [Decimal(sql) if value is None else value for _, sql, value in cases]


@pytest.mark.parametrize("into", ["duckdb", "postgres"])
def test_every_type_arrives_exactly(transfer, mysql, database, every_type, into):
    target = database(into)
    transfer.start(mysql, target, env={"TZ": "America/Lima"})
    names = [f"c{i}" for i in range(len(every_type))]
    for index, (kind, _, _) in enumerate(VALUES):
        # The drivers would parse the one, and print the other in its shortest form.
        cast = {"json": "::text", "float": "::float8"}.get(kind.partition("(")[0], "")
        names[index] += cast
    before, row, after = target.run(f"SELECT {', '.join(names)} FROM t ORDER BY id")
    assert list(row) == every_type
    assert set(before + after) == {None}
    transfer("verify", "job")


def test_every_type_read_as_text_is_parsed_back(transfer, mysql, database, every_type):
    """A column that has a replacement is read as text."""
    plain, parsed = database("duckdb"), database("duckdb")
    transfer.start(mysql, plain, name="plain")
    names = [f"c{i}" for i, value in enumerate(every_type) if not isinstance(value, bytes)]
    text = "[map.t.replace]\n" + "".join(f"{name} = 'NULL'\n" for name in names)
    transfer("start", transfer.job_file(mysql, parsed, text), env={"TZ": "America/Lima"})
    assert parsed.contents() == plain.contents()


def test_between_two_servers_types_and_zero_dates_stay(transfer, mysql, other_mysql, every_type):
    mysql.run(
        "SET sql_mode = 'ALLOW_INVALID_DATES'",
        "CREATE TABLE zero (d date PRIMARY KEY, at datetime, ts timestamp NULL, x float)",
        "INSERT INTO zero VALUES (0, 0, 0, 1.2345678), ('2019-07-00', '2019-02-31 01:02:03', NULL, 0)",
    )
    transfer.start(mysql, other_mysql, "--chunk-rows", 1)
    assert other_mysql.contents() == mysql.contents()
    exactly = "SELECT x * 1e0 FROM zero ORDER BY d"
    assert other_mysql.run(exactly) == mysql.run(exactly)
    ours, theirs = (side.run("SHOW COLUMNS FROM t") for side in (mysql, other_mysql))
    changed = {b[1] for a, b in zip(ours, theirs, strict=True) if a[1] != b[1]}
    assert {re.sub(r"\(\d+\)", "", kind) for kind in changed} == {
        "int unsigned",
        "longtext",
    }
    # With no key, a repair must find rows by every one of their values.
    mysql.run("ALTER TABLE t DROP PRIMARY KEY")
    other_mysql.run("DROP TABLE t")
    transfer("start", "job", "--clear-target")
    other_mysql.run("UPDATE t SET id = id + 10")
    transfer("verify", "job", "--repair")
    assert other_mysql.contents() == mysql.contents()


def test_a_table_made_with_the_sources_own_definition_is_filled(
    transfer, mysql, other_mysql, every_type
):
    other_mysql.run(mysql.run("SHOW CREATE TABLE t")[0][1])
    transfer.start(mysql, other_mysql)
    assert other_mysql.contents() == mysql.contents()


def test_values_in_wider_columns_of_an_existing_table_compare_equal(transfer, mysql, other_mysql):
    mysql.run(
        "CREATE TABLE t (at datetime(1), whole datetime, ts timestamp(2) NULL, d decimal(5,1))",
        "INSERT INTO t VALUES ('2020-01-01 00:00:00.5', '2020-01-01', '2020-01-01', 1.5)",
    )
    other_mysql.run(
        "CREATE TABLE t (at datetime(6), whole datetime(3), ts timestamp(6) NULL, d decimal(9,3))"
    )
    transfer.start(mysql, other_mysql)
    assert other_mysql.contents() == mysql.contents()
    transfer("verify", "job")


def test_labels_that_are_no_text_arrive_as_bytes(transfer, mysql, other_mysql, duck):
    mysql.run(
        "CREATE TABLE t (e enum(x'ff','a') CHARSET binary)",
        "INSERT INTO t VALUES (1), (2)",
    )
    for name, target in (("same", other_mysql), ("other", duck)):
        transfer.start(mysql, target, name=name)
        transfer("sync", name)
        assert sorted(target.run("SELECT * FROM t")) == [(b"a",), (b"\xff",)]


def test_postgres_values_arrive_exactly(transfer, postgres, mysql):
    postgres.run(
        "CREATE TABLE t (id uuid PRIMARY KEY, b boolean, r real, n numeric, d numeric(9,2), y bytea,"
        " at timestamptz, day date, noon time, i interval, j json, a int[])",
        f"INSERT INTO t VALUES ('{AN_ID}', true, 0.5, 1e45, -1.25, '\\x00275cff',"
        " '2100-01-01 05:30+05:30', '0001-01-01', '24:00', '1 mon', '{\"b\":1, \"b\":2}', '{1}')",
    )
    transfer.start(postgres, mysql)
    assert mysql.run("SELECT * FROM t") == [
        (
            *(AN_ID, 1, 0.5, "1" + "0" * 45, Decimal("-1.25"), b"\0'\\\xff"),
            *(datetime.combine(date(2100, 1, 1), time()), date(1, 1, 1), "24:00:00"),
            *("1 mon", '{"b":1, "b":2}', "{1}"),
        )
    ]
    assert mysql.key("t") == ["id"]
    transfer("verify", "job")


def test_an_existing_uuid_column_is_filled(transfer, postgres, mysql):
    if not mysql.is_mariadb:
        pytest.skip("only MariaDB has this type")
    for side in (postgres, mysql):
        side.run("CREATE TABLE t (id uuid)")
    postgres.insert("t", [(AN_ID,), (None,)])
    transfer.start(postgres, mysql)
    assert mysql.contents() == postgres.contents()
    transfer("verify", "job")


@pytest.mark.parametrize(
    ("kind", "value", "existing"),
    [
        ("text", "'a '", "char(5)"),
        ("text", "'名'", "text CHARACTER SET latin1"),
        ("bytea", "'a'", "binary(2)"),
        ("smallint", "5", "year"),
    ],
)
def test_a_value_that_the_target_would_alter_stops_by_name(
    transfer, postgres, mysql, kind, value, existing
):
    postgres.run(
        f"CREATE TABLE t (id int PRIMARY KEY, v {kind})",
        f"INSERT INTO t VALUES (1, NULL), (2, {value})",
    )
    mysql.run(f"CREATE TABLE t (id int, v {existing})")
    assert 'Table t, column "v", key id = 2' in transfer.start(postgres, mysql, expect=1).err
    assert mysql.one("SELECT count(*) FROM t") == 0


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("float8", "NaN"),
        ("float4", "Infinity"),
        ("float8", "-0"),
        ("date", "infinity"),
        ("timestamp", "10000-01-01 00:00:00"),
    ],
)
def test_an_extreme_value_stops_by_name_unless_the_plan_saw_it(
    transfer, postgres, mysql, kind, value
):
    postgres.run(f"CREATE TABLE t (id int PRIMARY KEY, v {kind})", "INSERT INTO t VALUES (1, NULL)")
    transfer.start(postgres, mysql)
    postgres.run(f"INSERT INTO t VALUES (2, '{value}')")
    assert 'Table t, column "v", key id = 2' in transfer("sync", "job", expect=1).err
    transfer("start", "job", "--clear-target")
    assert mysql.run("SELECT * FROM t ORDER BY id") == [(1, None), (2, value)]


@pytest.mark.parametrize("value", ["0000-00-00", "2019-07-00", "2019-02-31"])
def test_a_zero_date_stops_by_name_unless_it_goes_to_text(transfer, mysql, duck, value):
    """Trap C6."""
    mysql.run(
        "SET sql_mode = 'ALLOW_INVALID_DATES'",
        "CREATE TABLE t (d date NOT NULL, id int PRIMARY KEY)",
        f"INSERT INTO t VALUES ('2020-01-01', 1), ('{value}', 2), ('2020-01-01', 3)",
    )
    assert f'Table t, column "d", key id = 2: {value}' in transfer.start(mysql, duck, expect=1).err
    duck.widen("t", "d", "text")
    transfer("resume", "job", "--repair")
    assert duck.run("SELECT d FROM t WHERE id = 2") == [(value,)]


def test_a_nul_reaches_duckdb_and_stops_postgres_by_name(transfer, mysql, duck, postgres):
    """Trap C7."""
    mysql.run("CREATE TABLE t (id int PRIMARY KEY, s text)", "INSERT INTO t VALUES (1, 'a\\0b')")
    transfer.start(mysql, duck)
    assert duck.one("SELECT s FROM t") == "a\0b"
    assert 'column "s", key id = 1' in transfer.start(mysql, postgres, name="b", expect=1).err


def test_a_byte_that_is_no_character_does_not_become_a_question_mark(transfer, mysql, duck):
    mysql.run(
        "CREATE TABLE t (id int PRIMARY KEY, s text CHARACTER SET cp1250)",
        "INSERT INTO t VALUES (1, '?'), (2, x'81')",
    )
    assert 'column "s", key id = 2' in transfer.start(mysql, duck, expect=1).err


def test_rows_larger_than_a_packet_arrive(transfer, mysql, other_mysql):
    # The first fills a packet exactly, so that an empty one follows it.
    sizes = [2**24 - 7, 1, 2**24 + 5, 250, 251, 2**16]
    mysql.run(
        "CREATE TABLE t (b longblob, id int PRIMARY KEY)",
        *(f"INSERT INTO t VALUES (REPEAT(x'fe', {size}), {i})" for i, size in enumerate(sizes)),
    )
    transfer.start(mysql, other_mysql, "--chunk-rows", 10)
    query = "SELECT id, LENGTH(b), CRC32(b) FROM t ORDER BY id"
    assert other_mysql.run(query) == mysql.run(query)


@pytest.mark.parametrize("into", ["duckdb", "postgres"])
def test_sakila_arrives_row_for_row(transfer, sakila, database, into):
    mysql, target = sakila, database(into)
    transfer.start(mysql, target)
    assert target.tables() == mysql.tables()
    assert len(target.tables()) == 16
    for table in target.tables():
        expected = mysql.run("SET time_zone = '+00:00'", f"SELECT * FROM {table}")
        arrived = [tuple(map(in_utc, row)) for row in target.rows(table).elements()]
        assert Counter(arrived) == Counter(expected), table
    assert target.one("SELECT count(*) FROM rental") > 16_000


def in_utc(value):
    zoned = isinstance(value, datetime) and value.tzinfo
    return value.astimezone(UTC).replace(tzinfo=None) if zoned else value
