"""MariaDB to DuckDB, on the same orders as the other cases."""

from contextlib import closing

from bench import orders
from tests.engines.mysql import MariadbServer, Mysql

# Each column's type, and its value in row `seq`.
COLUMNS = {
    "id": ("bigint PRIMARY KEY", "seq"),
    "customer_id": ("int NOT NULL", "seq * 7919 % 100000"),
    "qty": ("int", "seq % 50"),
    "price": ("decimal(12,2)", "seq * 31 % 1000000 / 100"),
    "discount": ("double", "seq % 100 / 100"),
    "paid": ("boolean", "seq % 3 = 0"),
    "status": ("varchar(16)", "ELT(seq % 4 + 1, 'new', 'paid', 'shipped', 'returned')"),
    "ship_date": ("date", "DATE '2020-01-01' + INTERVAL seq % 1500 DAY"),
    "created_at": ("datetime(6)", "DATE '2020-01-01' + INTERVAL seq * 7.123 SECOND"),
    "updated_at": ("timestamp(6) NULL", "DATE '2021-01-01' + INTERVAL seq * 3.7 SECOND"),
    "ref": (
        "char(36)",
        "INSERT(INSERT(INSERT(INSERT(MD5(seq), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-')",
    ),
    "note": (
        "text",
        "IF(seq % 10, LEFT(CONCAT_WS(' ', MD5(seq * 3), MD5(seq * 5)), 20 + seq % 45), NULL)",
    ),
}

# The sums of `orders.FINGERPRINT`, in MariaDB's SQL.
FINGERPRINT = """
    SELECT count(*), sum(id), sum(customer_id), sum(qty * id), sum(price),
           sum(CAST(round(discount * 100) AS SIGNED)), sum(paid * id), sum(length(status) * id),
           sum(datediff(ship_date, '2020-01-01')),
           sum(second(created_at) * 1000000 + microsecond(created_at)),
           sum(second(updated_at) * 1000000 + microsecond(updated_at)), sum(ascii(ref)),
           count(note), sum(ascii(md5(note)))
    FROM orders"""


def source(stack, rows):
    """The filled database, and the fingerprint that a copy must have."""
    database = Mysql(stack.enter_context(closing(MariadbServer(durable=True))))
    columns = ", ".join(f"{name} {COLUMNS[name][0]}" for name in orders.COLUMNS)
    values = ", ".join(COLUMNS[name][1] for name in orders.COLUMNS)
    database.run(
        "SET time_zone = '+00:00'",
        f"CREATE TABLE orders ({columns})",
        f"INSERT INTO orders SELECT {values} FROM seq_1_to_{rows}",
        "ANALYZE TABLE orders",
        # Writes the table out, so that no contestant pays for that.
        "FLUSH TABLES orders FOR EXPORT",
    )
    return database, database.run(FINGERPRINT)
