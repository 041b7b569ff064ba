"""A small shop in SQLite: an integer key, a text key, and a table with no key."""

import sqlite3
from contextlib import closing
from pathlib import Path

_ROWS = {"customers": 10_000, "products": 500, "orders": 200_000, "page_views": 30_000}
_SHOP = """
    CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, joined DATE);
    CREATE TABLE products (sku TEXT PRIMARY KEY, title TEXT, in_stock BOOLEAN) WITHOUT ROWID;
    CREATE TABLE orders (
        id INTEGER PRIMARY KEY, customer INTEGER, sku TEXT, price DECIMAL(10,2), placed DATETIME);
    CREATE TABLE page_views (path TEXT, seconds REAL);
    CREATE TEMP TABLE n AS
        WITH RECURSIVE up (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM up LIMIT {orders}) SELECT i FROM up;
    INSERT INTO customers
        SELECT i, 'Customer ' || i, date('2020-01-01', (i % 1500) || ' days') FROM n LIMIT {customers};
    INSERT INTO products SELECT 'SKU-' || i, 'Product ' || i, i % 7 > 0 FROM n LIMIT {products};
    INSERT INTO orders
        SELECT i, i * 7919 % {customers} + 1, 'SKU-' || (i % {products} + 1), i * 31 % 20000 / 100.0,
               datetime('2024-01-01', (i * 97) || ' seconds') FROM n;
    INSERT INTO page_views SELECT '/product/' || (i % 50), i % 40 / 4.0 FROM n LIMIT {page_views};
"""


def make_shop(path: Path) -> int:
    """Returns its number of rows."""
    with closing(sqlite3.connect(path)) as shop:
        shop.executescript(_SHOP.format(**_ROWS))
    return sum(_ROWS.values())


def change_prices(path: Path) -> str:
    """Returns the statement that it ran."""
    statement = "UPDATE orders SET price = 9.99 WHERE id IN (7, 42, 1001)"
    with closing(sqlite3.connect(path)) as shop, shop:
        shop.execute(statement)
    return statement
