"""Changing a target's column. MODIFY defines it anew, so all that it had must be said again."""

import re

from transfer.engines.mysql import sizing, types
from transfer.engines.mysql.connection import Connection, qualified, quote
from transfer.engines.mysql.structure import STRING
from transfer.engines.mysql.types import Spelling
from transfer.model.tables import Column, Table

_DEFINITION = (
    rf" \w+(?:\((?:{STRING}|[^')])*\))?(?: unsigned)?(?: zerofill)?"
    r"(?P<collation>(?: CHARACTER SET \w+)?(?: COLLATE \w+)?)(?: NOT NULL| NULL)?"
    r"(?: DEFAULT NULL)?(?P<rest>.*?),?$"
)
_INDEXED = """
    SELECT index_name, column_name FROM information_schema.statistics
    WHERE table_schema = ? AND table_name = ? AND sub_part IS NULL AND index_type = 'BTREE'"""


def collated(column: Column, collation: str) -> str:
    """Its type, whatever character set the table has."""
    parts = Spelling.of(column.declared)
    is_text = parts.name in ("char", "varchar", "enum", "set", *types.TEXTS)
    return column.declared + collation * (is_text and " COLLATE " not in column.declared)


def modify(
    connection: Connection, table: Table, old: Column, new: Column, exact: str
) -> list[str] | None:
    definition = connection.show_create(table.name)
    found = re.search(rf"(?m)^  {re.escape(quote(old.name))}{_DEFINITION}", definition)
    if not found or old.generated or _outgrows_index(connection, table, new):
        return None
    rest = found["rest"]
    # How the server prints what it cannot: a default's emoji, or its bytes that are not UTF-8.
    default = re.match(rf" DEFAULT ({STRING})", rest)
    if default and re.search("[?\ufffd]", default[1]):
        return None
    was_text = collated(old, exact) != old.declared or " COLLATE " in old.declared
    kind = collated(new, found["collation"] if was_text else exact)
    null = "NULL" if new.nullable else "NOT NULL"
    return [f"ALTER TABLE {qualified(table.name)} MODIFY {quote(old.name)} {kind} {null}{rest}"]


def _outgrows_index(connection: Connection, table: Table, new: Column) -> bool:
    """The server would refuse, or index only a prefix."""
    parts = connection.execute(_INDEXED, [table.name.schema, table.name.name])
    columns = {column.name: column for column in table.columns} | {new.name: new}
    return any(
        sizing.prefixes([columns[name] for of, name in parts if of == index and name in columns])
        for index, column in parts
        if column == new.name
    )
