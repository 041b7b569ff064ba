"""The jobs that each release stores, and the source that they all copy."""

from dataclasses import dataclass
from hashlib import md5


@dataclass(frozen=True)
class Case:
    name: str
    source: str
    target: str
    settings: str = ""
    newer: bool = False
    feed: str | None = None
    """A job with a feed is stored after a round. Any other is stored in the middle of its load."""


LOG = 'capture = "log"'
WATERMARK = 'capture = "watermark"\nwatermark = ["orders=placed", "customers=id"]'
CASES = [
    Case("load-postgresql-15", "postgres", "postgres"),
    Case("load-postgresql-18", "postgres", "postgres", newer=True),
    Case("load-mariadb", "mysql", "mysql"),
    Case("load-mysql", "mysql", "mysql", newer=True),
    Case("load-sql-server", "postgres", "mssql"),
    Case("load-sqlite", "sqlite", "sqlite"),
    Case("load-duckdb", "duckdb", "duckdb"),
    Case("load-parquet", "sqlite", "parquet"),
    Case("staged", "postgres", "duckdb", "staged = true"),
    Case("log-postgresql-15", "postgres", "postgres", LOG, feed="slot"),
    Case("log-postgresql-18", "postgres", "duckdb", LOG, newer=True, feed="slot"),
    Case("binlog-mariadb", "mysql", "duckdb", LOG, feed="binlog"),
    Case("binlog-mysql", "mysql", "postgres", LOG, newer=True, feed="binlog"),
    Case("cdc", "mssql", "postgres", LOG, feed="cdc"),
    Case("change-tracking", "mssql", "mssql", LOG, feed="tracking"),
    Case("watermark", "postgres", "sqlite", WATERMARK, feed="watermark"),
]

MAPPING = """
[map.orders]
where = "cents >= 0"
compute = { email = "md5(email)" }
drop = ["card"]
"""
_GENERATED = {
    "mssql": "AS (credit * 2) PERSISTED",
    "duckdb": "integer GENERATED ALWAYS AS (credit * 2)",
}
_TIMESTAMP = {"mssql": "datetime2(0)", "mysql": "datetime"}


def job_text(case, source, target):
    urls = f"from = '{source.url}'\nto = '{target.url}'"
    return f"{urls}\nworkers = 1\nchunk_rows = 4\n{case.settings}\n{MAPPING}"


def customer(number):
    values = f"{number}, 'customer {number}', {number * 10}"
    return f"INSERT INTO customers (id, name, credit) VALUES ({values})"


def order(number):
    cents = -1 if number == 2 else number * 100
    values = f"{number}, {number % 5 + 1}, {cents}, 'u{number}@example.com', 'card {number}'"
    return f"INSERT INTO orders VALUES ({values}, '2024-03-{number:02} 10:00:00')"


def schema_and_rows(engine):
    generated = _GENERATED.get(engine, "integer GENERATED ALWAYS AS (credit * 2) STORED")
    rules = [
        "CONSTRAINT small CHECK (cents < 100000)",
        "CONSTRAINT whose FOREIGN KEY (customer) REFERENCES customers (id)",
    ]
    inline, added = "".join(f", {rule}" for rule in rules), []
    if engine == "mssql":
        # The simulator takes a constraint only in a statement of its own.
        inline, added = "", [f"ALTER TABLE orders ADD {rule}" for rule in rules]
    return [
        "CREATE TABLE customers (id integer PRIMARY KEY, name varchar(40) NOT NULL DEFAULT 'nobody',"
        f" credit integer DEFAULT 7, doubled {generated})",
        "CREATE TABLE orders (id integer PRIMARY KEY, customer integer NOT NULL,"
        " cents integer DEFAULT 0, email varchar(60), card varchar(20),"
        f" placed {_TIMESTAMP.get(engine, 'timestamp')}{inline})",
        "CREATE TABLE visits (page varchar(20), seconds integer)",
        *added,
        "CREATE UNIQUE INDEX one_name ON customers (name)",
        "CREATE INDEX by_customer ON orders (customer, placed)",
        *map(customer, range(1, 11)),
        *map(order, range(1, 13)),
        "INSERT INTO visits VALUES ('home', 1), ('home', 1), ('cart', 2)",
    ]


def enable_feed(case, source):
    if case.feed == "tracking":
        source.track("customers", "orders")
    if case.feed == "cdc":
        for table in ("customers", "orders", "visits"):
            source.capture(table)


# What the source did between the load and the round that is stored.
FIRST_CHANGES = [order(13), "UPDATE customers SET credit = 1 WHERE id = 9"]


def as_text(rows):
    return sorted(tuple(map(str, row)) for row in rows)


def expected(source):
    """What the job should leave in the target."""
    orders = source.run("SELECT id, customer, cents, email, placed FROM orders WHERE cents >= 0")
    masked = [(*row[:3], md5(row[3].encode()).hexdigest(), row[4]) for row in orders]
    whole = {name: as_text(source.run(f"SELECT * FROM {name}")) for name in ("customers", "visits")}
    return whole | {"orders": as_text(masked)}


def held(target):
    return {name: as_text(rows.elements()) for name, rows in target.contents().items()}
