"""Finding rows by keys that are given as the server prints them."""

from collections.abc import Sequence

from transfer.engines.changes import Keys
from transfer.engines.postgres.catalog import Relation
from transfer.engines.postgres.driver.literals import array_literal
from transfer.engines.sql.dialect import quote
from transfer.model.tables import Column
from transfer.model.types import ALIKE_IF_EQUAL


def key_filter(relation: Relation, key: Sequence[str], keys: Keys) -> str:
    """The arrays are hidden in subqueries: if the planner saw their size it would scan the table."""
    columns = [relation.table.column(name) for name in key]
    loose = [i for i, column in enumerate(columns) if column.type.kind not in ALIKE_IF_EQUAL]
    if len(key) == 1 and tuple(key) == relation.table.key and not loose:
        kind = f"{columns[0].native}[]"
        values = array_literal(keys.column(0).to_pylist())
        return f"{quote(key[0])} = ANY((SELECT {values}::{kind})::{kind})"
    ours = [*map(quote, key), *(f'concat({quote(key[i])}) COLLATE "C"' for i in loose)]
    theirs = [*(f"k{i}::{c.native or c.declared}" for i, c in enumerate(columns))]
    theirs += [f"k{i}" for i in loose]
    return f"({', '.join(ours)}) IN (SELECT {', '.join(theirs)} FROM {_unnested(keys)})"


def as_rows(columns: Sequence[Column], keys: Keys) -> str:
    """Returns what follows FROM, to read the keys as if they were a table's rows."""
    typed = (f"k{i}::{c.native or c.declared} AS {quote(c.name)}" for i, c in enumerate(columns))
    return f"(SELECT {', '.join(typed)} FROM {_unnested(keys)}) keys"


def _unnested(keys: Keys) -> str:
    arrays = (f"(SELECT {array_literal(column.to_pylist())}::text[])" for column in keys.columns)
    return f"unnest({', '.join(arrays)}) given ({', '.join(keys.schema.names)})"
