"""What a view reads, through other views, functions and synonyms."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from transfer.engines.mssql.driver.connection import Connection
from transfer.engines.mssql.quoting import qualified
from transfer.model.tables import TableName

# Unlike sys.sql_expression_dependencies, this is open to every user and names the columns.
# A method of an XML column is listed as if it might be a function of another database.
_REFERENCES = """
    SELECT referenced_database_name, referenced_schema_name, referenced_entity_name,
           referenced_minor_name, is_all_columns_found
    FROM sys.dm_sql_referenced_entities(?, 'OBJECT')
    WHERE referenced_class = 1 AND referenced_server_name IS NULL
      AND (is_ambiguous = 0 OR referenced_id IS NOT NULL)"""
_SYNONYM = """
    SELECT PARSENAME(base_object_name, 3), PARSENAME(base_object_name, 2),
           PARSENAME(base_object_name, 1)
    FROM sys.synonyms WHERE object_id = ? AND PARSENAME(base_object_name, 4) IS NULL"""
_OBJECT = """
    SELECT o.object_id, o.type, s.name, o.name
    FROM sys.objects o JOIN sys.schemas s ON s.schema_id = o.schema_id
    WHERE o.object_id = OBJECT_ID(?)"""


class Reference(NamedTuple):
    database: str | None
    schema: str | None
    name: str


@dataclass
class ColumnUse:
    columns: set[str] = field(default_factory=set)
    unknown: bool = False
    """This is true if other columns may be read too."""


class SchemaObject(NamedTuple):
    id: int
    kind: str
    name: TableName


def find(connection: Connection, reference: Reference, own_schema: str) -> SchemaObject | None:
    """A name with no schema is looked for in that of the object that uses it, and then in dbo."""
    for schema in [reference.schema] if reference.schema else [own_schema, "dbo"]:
        spelled = qualified(TableName(schema, reference.name))
        for number, kind, *name in connection.execute(_OBJECT, [spelled]):
            return SchemaObject(number, kind.strip(), TableName(*name))
    return None


def references(connection: Connection, found: SchemaObject) -> dict[Reference, ColumnUse]:
    """Objects on a linked server are left out, since it decides by itself what it shows."""
    if found.kind == "SN":
        return {
            Reference(*r): ColumnUse(unknown=True) for r in connection.execute(_SYNONYM, [found.id])
        }
    uses: dict[Reference, ColumnUse] = defaultdict(ColumnUse)
    for *parts, column, complete in connection.execute(_REFERENCES, [qualified(found.name)]):
        use = uses[Reference(*parts)]
        use.unknown |= not complete
        if column:
            use.columns.add(column)
    return uses
