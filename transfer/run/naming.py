"""Names in the target. They stay as they are, unless the target could not hold or tell them apart."""

import hashlib
from collections.abc import Iterable, Sequence

from transfer.engines.dialect import Dialect
from transfer.model.tables import TableName


def column_names(names: Sequence[str], dialect: Dialect) -> list[str]:
    taken = set(dialect.reserved_columns)
    return [_free(name, name, taken, dialect) for name in names]


def table_names(
    names: Sequence[TableName], default_schema: str, dialect: Dialect, planned: Iterable[TableName]
) -> dict[TableName, TableName]:
    """`planned` holds the target names that the run has already given out."""
    taken: dict[str, set[str]] = {}
    for name in planned:
        taken.setdefault(dialect.fold(name.schema), set()).add(dialect.fold(name.name))
    chosen = {}
    for name in sorted(names, key=lambda name: (not name.in_default_schema, name)):
        schema = default_schema if name.in_default_schema else name.schema
        own = name.name
        if not dialect.has_schemas:
            schema, own = default_schema, own if name.in_default_schema else f"{name.schema}_{own}"
        elif schema != default_schema:
            schema = _free(schema, schema, set(), dialect)
        free = _free(own, str(name), taken.setdefault(dialect.fold(schema), set()), dialect)
        chosen[name] = TableName(schema, free, schema == default_schema)
    return chosen


def _free(name: str, whole: str, taken: set[str], dialect: Dialect) -> str:
    if not name or len(name.encode()) > dialect.max_name_bytes or dialect.fold(name) in taken:
        # From the name alone, so that it comes out the same on every run.
        suffix = "_" + hashlib.sha256(whole.encode()).hexdigest()[:8]
        name = (
            name.encode()[: dialect.max_name_bytes - len(suffix)].decode(errors="ignore") + suffix
        )
    taken.add(dialect.fold(name))
    return name
