"""Users' DuckDB expressions: checked to give one value per row, the same each time, and walled in."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from typing import Any

import pyarrow as pa

from transfer.arrow import duckdb as local_duckdb
from transfer.arrow import duckdb_types, values
from transfer.engines.sql.dialect import quote
from transfer.errors import BadUsage
from transfer.model.mapping import matching
from transfer.model.tables import Column, Table, TableName
from transfer.model.types import DataType, Kind

_CLOCKS = re.compile(
    r"(?i)current_\w+|localtime\w*|session_user|user|get_current_\w+|today|ago|age|pg_\w+_time"
)
_NOT_PER_ROW = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "a * or COLUMNS",
    "POSITIONAL_REFERENCE": "a column by its number",
}


def sandbox() -> local_duckdb.Database:
    """It can reach no file and no network, and cannot be told otherwise."""
    database = local_duckdb.open_database(
        ":memory:", False, threads=1, enable_external_access=False, preserve_insertion_order=True
    )
    database.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
    return database


def analyse(sql: str, columns: Sequence[Column]) -> tuple[list[Column], DataType, str]:
    """The columns that it reads, and its type in the model and as DuckDB spells it."""
    import duckdb

    with closing(sandbox()) as database:
        nodes = list(_nodes(_parsed(database, sql)))
        if kinds := [_NOT_PER_ROW[n["class"]] for n in nodes if n.get("class") in _NOT_PER_ROW]:
            raise BadUsage(f"it may use only its own row's columns by name, not {kinds[0]}")
        written = {n["column_names"][0] for n in nodes if n.get("class") == "COLUMN_REF"}
        names = [column.name for column in columns]
        meant = {found for name in written for found in matching(name, names)}
        named = {name.lower() for name in written}
        used = [column for column in columns if column.name in meant]
        called = {n["function_name"].lower() for n in nodes if n.get("class") == "FUNCTION"}
        for name in sorted(called | (named - {column.name.lower() for column in used})):
            if _CLOCKS.fullmatch(name) or (name in called and name in _unsteady()):
                raise BadUsage(
                    f"{name} does not give one fixed value for a row, so no resume could prove it"
                )
        empty = values.arrow_schema(Table(TableName("", ""), tuple(used or columns))).empty_table()
        try:
            with local_duckdb.incoming(database, empty):
                spelled = str(database.sql(select([sql], used)).types[0])
        except duckdb.Error as error:
            raise BadUsage(str(error).splitlines()[0]) from None
    return used, duckdb_types.to_model(spelled), spelled


def select(expressions: Sequence[str], inputs: Sequence[Column]) -> str:
    """Over `local_duckdb.INCOMING`, whose columns are `inputs` in order."""
    names = ", ".join(
        f"c{index}{'::JSON' * (column.type.kind is Kind.JSON)} AS {quote(column.name)}"
        for index, column in enumerate(inputs)
    )
    selected = ", ".join(f"(\n{sql}\n)" for sql in expressions)
    return f"SELECT {selected} FROM (SELECT {names or 1} FROM {local_duckdb.INCOMING})"


def evaluate(
    database: local_duckdb.Database, query: str, arrays: Sequence[pa.Array]
) -> list[pa.Array]:
    rows = pa.Table.from_arrays(list(arrays), [f"c{index}" for index in range(len(arrays))])
    with local_duckdb.translate_errors("an expression"), local_duckdb.incoming(database, rows):
        return [column.combine_chunks() for column in database.sql(query).to_arrow_table().columns]


def _parsed(database: local_duckdb.Database, sql: str) -> Any:
    def tree(text: str) -> Any:
        return json.loads(database.execute("SELECT json_serialize_sql(?)", [text]).fetchall()[0][0])

    # Both bare and in brackets: only a single whole expression parses each way.
    for text in (f"SELECT \n{sql}\n", f"SELECT (\n{sql}\n)"):
        if (found := tree(text))["error"]:
            raise BadUsage(found["error_message"])
    return found["statements"]


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    ):
        yield from _nodes(child)


@cache
def _unsteady() -> set[str]:
    """Aggregates, functions that vary or multiply rows, and macros that run a query."""
    with closing(sandbox()) as database:
        found = database.execute(
            "SELECT function_name FROM duckdb_functions() GROUP BY 1"
            " HAVING bool_and(function_type = 'aggregate' OR stability <> 'CONSISTENT')"
            " OR bool_or(stability = 'VOLATILE' OR macro_definition ILIKE '%SELECT %')"
        ).fetchall()
    return {name.lower() for (name,) in found} - {"error"} | {
        "unnest",
        "unlist",
        "generate_subscripts",
    }
