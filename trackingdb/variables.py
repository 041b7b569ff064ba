"""Named sets of variables."""

from collections.abc import Iterable

from sqlalchemy import delete, insert, select

from trackingdb.schema import variables
from trackingdb.store import Store

Stored = dict[str, tuple[str, str]]
"""Each name has "value" and the value itself, or "env" or "file" and where a secret is kept."""


def read_sets(store: Store) -> dict[str, Stored]:
    sets: dict[str, Stored] = {}
    for row in store.read(select(variables).order_by(variables.c.variable_set, variables.c.name)):
        sets.setdefault(row["variable_set"], {})[row["name"]] = row["kind"], row["value"]
    return sets


def change_set(store: Store, group: str, put: Stored, drop: Iterable[str] = ()) -> None:
    mine = variables.c.variable_set == group
    inserts = [
        insert(variables).values(variable_set=group, name=name, kind=kind, value=value)
        for name, (kind, value) in put.items()
    ]
    store.write(delete(variables).where(mine, variables.c.name.in_([*put, *drop])), *inserts)
