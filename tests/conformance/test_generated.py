"""Seeded property tests: generated tables across every pair, and generated damage found by verify."""

import random
from datetime import date, datetime
from decimal import Decimal

import pytest

SOURCES = ["postgres", "sqlite", "duckdb", "mysql", "mssql", "odbc_postgres"]
TARGETS = ["postgres", "sqlite", "duckdb", "mysql", "mssql", "parquet"]

NAMES = [
    "select",
    "a b",
    'q"q',
    "it's",
    "100%",
    "%s",
    "why?",
    "列",
    "ÜBER",
    "[x]",
    "b`t",
    "a.b",
    "--",
    "x;y",
]
TEXTS = [
    "",
    " ",
    "a ",
    "NULL",
    "\\N",
    "'",
    '"',
    "\\",
    "a,b\r\n",
    "%s?",
    "é😀列",
    "\x01\x02",
    "x" * 5000,
]
# For each kind: its extremes, and its type by source where that is not the standard's.
KINDS = {
    "bigint": ([-(2**63), 2**63 - 1, 0, 2**53 + 1], {}),
    "double precision": ([1.7976931348623157e308, 2.2250738585072014e-308, 0.1 + 0.2, -1.0], {}),
    "decimal(15,4)": ([Decimal("-99999999999.9999"), Decimal("0.0001"), Decimal("7.5")], {}),
    "text": (TEXTS, {"mssql": "nvarchar(max)"}),
    "blob": ([b"", b"\0", bytes(range(256))], {"postgres": "bytea", "mssql": "varbinary(max)"}),
    "date": ([date(1, 1, 1), date(9999, 12, 31), date(2024, 2, 29)], {}),
    "timestamp": (
        [
            datetime(1, 1, 1),
            datetime(9999, 12, 31, 23, 59, 59, 999999),
            datetime(1969, 12, 31, 0, 0, 0, 1),
        ],
        {"mysql": "datetime(6)", "mssql": "datetime2(6)"},
    ),
}
# What some targets cannot hold, and the sources that can.
RISKS = [
    ("text", "a\0b", {"sqlite", "duckdb", "mysql"}),
    ("double precision", float("inf"), {"sqlite", "duckdb", "postgres"}),
]


def literal(engine, value):
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        forms = {"postgres": "decode('{}', 'hex')", "duckdb": "unhex('{}')", "mssql": "0x{}"}
        return forms.get(engine, "x'{}'").format(value.hex())
    if isinstance(value, float):
        return (
            f"{value:.17e}" if value != float("inf") else "9e999" if engine == "sqlite" else "'inf'"
        )
    if isinstance(value, int | Decimal):
        return str(value)
    text = str(value).replace("'", "''")
    if engine == "mysql":
        text = text.replace("\\", "\\\\").replace("\0", "\\0")
    return (
        "N" * (engine == "mssql")
        + "'"
        + text.replace("\0", f"' || {'chr' if engine == 'duckdb' else 'char'}(0) || '")
        + "'"
    )


def as_given(kind, value):
    """SQLite gives decimals as floats and times as text."""
    if isinstance(value, str) and kind in ("date", "timestamp"):
        return (date if kind == "date" else datetime).fromisoformat(value)
    if value is not None and kind.startswith("decimal"):
        return Decimal(str(value))
    return float(value) if isinstance(value, str) and kind.startswith("double") else value


def create(source, engine, table, columns, rows):
    types = [
        f"{source.quote(name)} {KINDS[kind][1].get(engine, kind)}" for name, kind in columns.items()
    ]
    values = ", ".join(
        f"({i}, {', '.join(literal(engine, v) for v in row)})" for i, row in enumerate(rows)
    )
    source.run(
        f"CREATE TABLE {source.quote(table)} (id integer PRIMARY KEY, {', '.join(types)})",
        f"INSERT INTO {source.quote(table)} VALUES {values}",
    )


def read(target, table, columns):
    query = f"SELECT {', '.join(map(target.quote, columns))} FROM {target.quote(table)} ORDER BY id"
    return [tuple(map(as_given, columns.values(), row)) for row in target.run(query)]


@pytest.mark.parametrize("into", TARGETS)
@pytest.mark.parametrize("origin", SOURCES)
def test_generated_tables_arrive_equal_or_are_refused_by_name(transfer, database, origin, into):
    chance, engine = random.Random(f"{origin} {into}"), origin.removeprefix("odbc_")
    source, target = database(origin), database(into)
    # The SQL Server fixture sets both passwords; MariaDB's root has none.
    for role, name in (("SOURCE", origin), ("TARGET", into)):
        if name != "mssql":
            transfer.environment.pop(f"TRANSFER_{role}_PASSWORD", None)
    table, *names = chance.sample(NAMES, len(KINDS) + 1)
    columns = dict(zip(names, chance.sample(list(KINDS), len(KINDS)), strict=True))
    pools = [chance.sample([*KINDS[kind][0], None] * 14, 14) for kind in columns.values()]
    rows = list(zip(*pools, strict=True))
    create(source, engine, table, columns, rows)
    transfer.start(source, target, "--chunk-rows", chance.randint(3, 20))
    assert read(target, table, columns) == rows

    if risks := [risk for risk in RISKS if engine in risk[2]]:
        kind, value, _ = chance.choice(risks)
        create(source, engine, "risky", {"v": kind}, [(value,)])
        result = transfer("sync", "job", expect=(0, 1))
        if result.code:
            assert 'Table risky, column "v", key id = 0' in result.err
        assert read(target, "risky", {"v": kind}) == ([] if result.code else [(value,)])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("into", ["duckdb", "postgres"])
def test_verify_names_the_key_of_any_damage(transfer, postgres, database, into, seed):
    chance, target = random.Random(f"{into} {seed}"), database(into)
    columns = {f"c{index}": kind for index, kind in enumerate(KINDS)}
    rows = [tuple(chance.choice([*KINDS[kind][0], None]) for kind in KINDS) for _ in range(40)]
    tables = [*(f"cell_{column}" for column in columns), "swapped", "lost", "repeated"]
    for table in tables:
        create(postgres, "postgres", table, columns, rows)
    transfer.start(postgres, target, "--chunk-rows", 15)

    def put(table, id_, column, value):
        target.run(f"UPDATE {table} SET {column} = {literal(into, value)} WHERE id = {id_}")

    expected = {}
    for index, (column, kind) in enumerate(columns.items()):
        id_ = chance.randrange(40)
        put(
            f"cell_{column}",
            id_,
            column,
            chance.choice([v for v in [*KINDS[kind][0], None] if v != rows[id_][index]]),
        )
        expected[f"cell_{column}"] = [f"different: id = {id_}"]
    index, one = chance.randrange(len(KINDS)), chance.randrange(40)
    other = chance.choice([i for i, row in enumerate(rows) if row[index] != rows[one][index]])
    put("swapped", one, f"c{index}", rows[other][index])
    put("swapped", other, f"c{index}", rows[one][index])
    expected["swapped"] = [f"different: id = {id_}" for id_ in sorted((one, other))]
    if target.builds_keys:
        target.run("ALTER TABLE repeated DROP CONSTRAINT repeated_pkey")
    target.run(
        f"DELETE FROM lost WHERE id = {one}",
        f"INSERT INTO repeated SELECT * FROM repeated WHERE id = {one}",
    )
    expected |= {"lost": [f"missing: id = {one}"], "repeated": [f"extra: id = {one}"]}

    found = transfer("verify", "job", "--json", expect=5).json["tables"]
    assert {table["name"]: table["examples"] for table in found} == expected
