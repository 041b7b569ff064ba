"""Whatever a source can call a table, a column or an index, every target takes its rows."""

import random
from collections import Counter

import pytest

ODD = ['a"b', "a'b", "a`b", "a]b", "[a", " a", "a ", "a b", "select", "order", "?", "a%s", "100%"]
ODD += ["a.b", "a/b", "a\\b", "..", "a\nb", "a\tb", "😀", "é", ":a", "$1", "@a", "#a", "a;--b"]
ODD += ["{a}", "*", "1", "rowid", "oid", "c0", "t", "d", "doomed", "position", "PRIMARY"]
# What only one of the two sources can hold.
OWN = {
    "postgres": ["Twin", "twin", "TWIN", "É", "e", "sqlite_x", "SQLITE_master", "x" * 63],
    "sqlite": ["", "long" * 80 + "1", "long" * 80 + "2", "😀" * 70, "é" * 600, "xmin", "ctid"],
}
# Besides those that are named after their tables.
INDEXES = {"postgres": ["primary", "sqlite_i", "i ", "I😀", "i😀"], "sqlite": ["i" * 300, "i "]}


def generated(origin):
    """Tables of four columns. Between the two sources, each name is a table's and a key's."""
    chosen, names = random.Random(0), [*ODD, *OWN[origin]]
    half = ODD[::2] if origin == "postgres" else ODD[1::2]
    for name in dict.fromkeys([*half, *OWN[origin], "t"]):
        others = [other for other in names if other != name]
        yield name, [name, *chosen.sample(others, 3)]


def tables_by_content(database):
    """A target may have to change a name, so the rows say which table is which."""
    return Counter(frozenset(rows.items()) for rows in database.contents().values())


@pytest.mark.per_target
@pytest.mark.parametrize("origin", ["postgres", "sqlite"])
def test_odd_names_are_loaded_and_synced(transfer, database, origin, target):
    source = database(origin)
    quote, creating, changing = source.quote, [], []
    for number, (name, columns) in enumerate(generated(origin)):
        table, (key, unique, indexed, _) = quote(name), map(quote, columns)
        rest = ", ".join(f"{quote(column)} integer" for column in columns[1:])
        creating += [
            f"CREATE TABLE {table} ({key} integer PRIMARY KEY, {rest})",
            f"INSERT INTO {table} VALUES (1, 1, {number}, 0), (2, 2, {number}, 0)",
            f"CREATE UNIQUE INDEX {quote(name[:60] + f'_{number}')} ON {table} ({unique})",
        ]
        changing += [
            f"UPDATE {table} SET {indexed} = {indexed} + 1000 WHERE {key} = 1",
            f"DELETE FROM {table} WHERE {key} = 2",
            f"INSERT INTO {table} VALUES (3, 3, {number}, 3)",
        ]
    creating += [f"CREATE INDEX {quote(name)} ON t (t)" for name in INDEXES[origin]]
    source.run(*creating)
    feed = ("--capture", "log") if origin == "postgres" else ()
    assert "could not be given" not in transfer.start(source, target, *feed).out
    assert tables_by_content(target) == tables_by_content(source)
    source.run(*changing)
    transfer("sync", "job")
    assert tables_by_content(target) == tables_by_content(source)
