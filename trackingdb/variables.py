"""Named sets of variables."""

from collections.abc import Iterable, Mapping

from sqlalchemy import delete, insert, select

from trackingdb.database import transaction
from trackingdb.schema import variables
from trackingdb.store import Store

Stored = dict[str, tuple[str, str]]
"""By name: "value" and the value itself, or "env" or "file" and where a secret is to be found."""


def read_sets(store: Store) -> dict[str, Stored]:
    sets: dict[str, Stored] = {}
    query = select(variables).order_by(variables.c.variable_set, variables.c.name)
    with transaction(store.engine, write=False) as db:
        for group, name, kind, value in db.execute(query):
            sets.setdefault(group, {})[name] = kind, value
    return sets


def change_set(
    store: Store, group: str, put: Mapping[str, tuple[str, str]], drop: Iterable[str] = ()
) -> None:
    mine = variables.c.variable_set == group
    with transaction(store.engine) as db:
        db.execute(delete(variables).where(mine, variables.c.name.in_([*put, *drop])))
        for name, (kind, value) in put.items():
            db.execute(
                insert(variables).values(variable_set=group, name=name, kind=kind, value=value)
            )
