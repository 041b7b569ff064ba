import pytest

# A DuckDB value, and what PostgreSQL must then print.
VALUES = [
    ("18446744073709551615::UBIGINT", "18446744073709551615"),
    ("200::UTINYINT", "200"),
    ("(2::HUGEINT ** 100)::HUGEINT", str(2**100)),
    ("'nan'::FLOAT", "NaN"),
    ("-1.50::DECIMAL(38,2)", "-1.50"),
    ("'0044-03-15 (BC)'::DATE", "0044-03-15 BC"),
    ("'12345-01-02'::DATE", "12345-01-02"),
    ("'-infinity'::TIMESTAMP", "-infinity"),
    ("'0001-12-31 (BC) 23:59:59.000001+00'::TIMESTAMPTZ", "0001-12-31 23:59:59.000001+00 BC"),
    ("'2020-01-01 00:00:00.123456789'::TIMESTAMP_NS", "2020-01-01 00:00:00.123456789"),
    ("'2020-01-01 00:00:01'::TIMESTAMP_S", "2020-01-01 00:00:01"),
    ("'24:00:00'::TIME", "24:00:00"),
    ("'-1 month 2 days -3 microseconds'::INTERVAL", "-1 mons +2 days -00:00:00.000003"),
    ("'ffffffff-0000-4000-8000-000000000001'::UUID", "ffffffff-0000-4000-8000-000000000001"),
    ("'\\x00\\xFF'::BLOB", "\\x00ff"),
    ("['a, b', NULL, 'NULL']", "['a, b', NULL, 'NULL']"),
    ("{'x': 1.5::DOUBLE}", "{'x': 1.5}"),
    ("'b'::ENUM('a', 'b')", "b"),
]


@pytest.fixture
def typed(duck):
    columns = ", ".join(f"{value} AS c{i}" for i, (value, _) in enumerate(VALUES))
    duck.run(f"CREATE TABLE t AS SELECT {columns}")
    return duck


def printed(database):
    columns = ", ".join(f"c{i}::text" for i in range(len(VALUES)))
    return database.run("SET TimeZone = 'UTC'", f"SELECT {columns} FROM t")


@pytest.mark.parametrize("options", [(), ("--staged",)])
def test_every_type_reaches_postgres_exactly(transfer, typed, postgres, options):
    transfer.start(typed, postgres, *options)
    assert printed(postgres) == [tuple(text for _, text in VALUES)]
    transfer("verify", "job")


def test_types_stay_as_they_are_between_two_files(transfer, typed, database):
    target = database("duckdb")
    transfer.start(typed, target)
    assert (target.run("DESCRIBE t"), printed(target)) == (typed.run("DESCRIBE t"), printed(typed))
    transfer("verify", "job")


@pytest.mark.parametrize(
    ("value", "into"),
    [
        ("INTERVAL 2562049 HOURS", "postgres"),
        ("'nan'::DOUBLE", "sqlite"),
        ("'-0'::DOUBLE", "sqlite"),
    ],
)
def test_a_value_that_would_change_stops_the_run_by_name(transfer, duck, database, value, into):
    duck.run(f"CREATE TABLE t AS SELECT {value} AS v")
    assert 'Table t, column "v"' in transfer.start(duck, database(into), expect=1).err
