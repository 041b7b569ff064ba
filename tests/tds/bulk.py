"""The requests that mssql-python's bulk copy makes on its own connection."""

import re

from tests.tds import wire
from tests.tds.datatypes import INT, Type, constant, convert
from tests.tds.errors import SqlError

# A script of the driver's own, which no parser here could run.
_ASKS_FOR_COLUMNS = re.compile(r"SELECT @@TRANCOUNT;.*EXEC sp_tablecollations_100 N'(.+)';", re.S)
_COLLATIONS = [
    ("colid", INT),
    ("name", Type("nvarchar", 128)),
    ("tds_collation", Type("varbinary", 5)),
    ("collation", Type("nvarchar", 128)),
]


def describe(session, batch):
    """The reply, if this batch is the driver's question about the table."""
    if not (asked := _ASKS_FOR_COLUMNS.fullmatch(batch)):
        return None
    columns = session.table_named(asked[1]).columns
    collations = [(n, c.name, wire.COLLATION, c.type.collation) for n, c in enumerate(columns, 1)]
    return b"".join(
        [
            *wire.result([("", INT)], [(session.depth,)]),
            wire.done(wire.DONE, wire.MORE),
            *wire.result([(column.name, column.type) for column in columns], []),
            wire.done(wire.DONE, wire.MORE),
            *wire.result(_COLLATIONS, collations),
            wire.done(wire.DONE),
        ]
    )


def load(session, rows):
    table, session.bulk_into = session.bulk_into, None
    if table is None:
        raise SqlError(4022, "Bulk load data was sent without INSERT BULK.")

    def spelled(row):
        pairs = zip(table.columns, row, strict=True)
        return ", ".join(convert(constant(*cell), c.type, storing=True).sql for c, cell in pairs)

    values = [f"({spelled(row)})" for row in rows]
    session.postgres.execute(f"INSERT INTO {table.sql} VALUES {', '.join(values)}")
    return wire.done(wire.DONE, wire.COUNTED, len(values), command=0xF0)
