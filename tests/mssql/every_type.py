"""One column of each type, with the values at its edges."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

GUID = "00112233-4455-6677-8899-aabbccddeeff"
POINT = "E6100000010C000000000000F03F0000000000000040"
LONG = "é😀" * 3000


def texts(*values):
    return [(f"'{value}'", value) for value in values]


def numbers(kind, *values):
    return [(value, kind(value)) for value in values]


def moments(kind, *values):
    return [(f"'{value}'", kind.fromisoformat(value)) for value in values]


def variant(type, literal, shown):
    return f"CONVERT(sql_variant, CONVERT({type}, {literal}))", shown


# Each column's type, then pairs of a T-SQL literal and what another engine must end up with.
COLUMNS = [
    ("bit", [("0", False), ("1", True)]),
    ("tinyint", numbers(int, "0", "255")),
    ("smallint", numbers(int, "-32768", "32767")),
    ("bigint", numbers(int, "-9223372036854775808", "9223372036854775807")),
    ("real", numbers(float, "1.5e0", "-1.6777216e7")),
    ("float", numbers(float, "3.0000000000000004e-1", "1.7976931348623157e308")),
    ("decimal(38,10)", numbers(Decimal, "-" + "9" * 28 + "." + "9" * 10, "0.0000000001")),
    ("numeric(5,0)", numbers(Decimal, "99999", "0")),
    ("money", numbers(Decimal, "-922337203685477.5808", "922337203685477.5807")),
    ("smallmoney", numbers(Decimal, "-214748.3648", "0.0001")),
    ("date", moments(date, "0001-01-01", "9999-12-31")),
    ("time(0)", moments(time, "00:00:00", "23:59:59")),
    ("time(7)", moments(time, "00:00:00.000001", "23:59:59.999999")),
    ("time(7)", texts("00:00:00.0000001", "23:59:59.9999999")),
    ("smalldatetime", moments(datetime, "1900-01-01T00:00:00", "2079-06-06T23:59:00")),
    ("datetime", moments(datetime, "1753-01-01T00:00:00.003", "9999-12-31T23:59:59.997")),
    ("datetime2(3)", moments(datetime, "0001-01-01T00:00:00.001", "2024-02-29T12:00:00")),
    ("datetime2(7)", moments(datetime, "0001-01-01T00:00:00", "9999-12-31T23:59:59.999999")),
    ("datetime2(7)", texts("2021-03-04 05:06:07.9995011", "9999-12-31 23:59:59.9999999")),
    ("datetimeoffset(0)", texts("2020-01-01 00:00:00 +05:30", "2020-01-01 00:00:00 -00:30")),
    ("datetimeoffset(7)", texts("2020-01-01 00:00:00.0000001 +00:00")),
    (
        "datetimeoffset(7)",
        [("'2020-01-01 01:00:00.5 +00:00'", datetime(2020, 1, 1, 1, 0, 0, 500000, UTC))],
    ),
    ("uniqueidentifier", [(f"'{GUID}'", UUID(GUID))]),
    ("char(3)", [("'é'", "é  "), ("''", "   ")]),
    ("varchar(8000)", texts("a ", "€")),
    ("nchar(2)", [("N'😀'", "😀"), ("N'名'", "名 ")]),
    ("nvarchar(max)", [(f"N'{LONG}'", LONG), ("N''", "")]),
    ("varchar(max)", texts("é" * 9000, "")),
    ("text", texts("old", "")),
    ("ntext", [("N'名前'", "名前")]),
    ("binary(2)", [("0x01", b"\1\0")]),
    ("varbinary(max)", [("0x" + "00ff" * 5000, b"\0\xff" * 5000), ("0x", b"")]),
    ("image", [("0x00", b"\0")]),
    ("xml", [("N'<a b=\"1\">名</a>'", '<a b="1">名</a>')]),
    ("hierarchyid", texts("/", "/1/2.5/")),
    ("geography", [(f"CONVERT(geography, 0x{POINT})", bytes.fromhex(POINT))]),
    ("sql_variant", [variant("int", "7", "int:7"), variant("money", "1.2345", "money:1.2345")]),
    ("sql_variant", [variant("time(7)", "'01:02:03.1234567'", "time:01:02:03.1234567")]),
]
ROWS = 3


def _row(number, side, absent):
    return [values[number][side] if number < len(values) else absent for _, values in COLUMNS]


def fill(database, key="PRIMARY KEY"):
    names = [f"c{n}" for n in range(len(COLUMNS))]
    columns = ", ".join(f"{name} {type}" for name, (type, _) in zip(names, COLUMNS, strict=True))
    database.run(f"CREATE TABLE t (id int {key}, {columns}, stamp rowversion)")
    for number in range(ROWS):
        values = ", ".join(_row(number, 0, "NULL"))
        database.run(f"INSERT INTO t (id, {', '.join(names)}) VALUES ({number}, {values})")


def expected(source):
    stamps = source.run("SELECT stamp FROM t ORDER BY id")
    return [(number, *_row(number, 1, None), *stamps[number]) for number in range(ROWS)]
