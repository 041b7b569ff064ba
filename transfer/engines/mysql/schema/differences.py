"""Describing what a new table's columns lose of the source's."""

from collections.abc import Iterator

from transfer.model.tables import Column, Table


def of_columns(ours: Table, theirs: Table, mariadb: bool) -> Iterator[str]:
    """Both sides are MySQL or MariaDB. `mariadb` says which the target is."""
    for old, new in zip(ours.columns, theirs.columns, strict=True):
        if old.expression:
            continue
        if _bare(old) != _bare(new):
            yield f"type {_bare(old)} of {old.name} (it is {_bare(new)})"
        if srid(old) and not srid(new):
            yield f"{srid(old)} of {old.name}"
        if mariadb and new.generated and not old.nullable:
            yield f"NOT NULL of {old.name}"


def srid(column: Column) -> str:
    """The SRID clause, if any. It is no part of `declared`, which ledgers hold without it."""
    return (column.native or "").partition(f"{column.declared} ")[2] if is_spatial(column) else ""


def is_spatial(column: Column) -> bool:
    return column.declared.startswith(("geometry", "point", "linestring", "polygon", "multi"))


def _bare(column: Column) -> str:
    return column.declared.partition(" COLLATE ")[0]
