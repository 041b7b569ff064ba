"""The procedures by which Microsoft's ODBC driver answers the catalog calls."""

from tests.tds.datatypes import INT, PRECEDENCE, Type
from tests.tds.session import Result

_NAME, _SMALL = Type("nvarchar", 128), Type("smallint")
_ODBC_TYPES = {"int": 4, "bigint": -5, "float": 6, "varchar": 12, "nvarchar": -9, "real": 7}
_ODBC_TYPES |= {"sql_variant": -150, "hierarchyid": -151, "geography": -151, "xml": -152}
_ODBC_TYPES |= {"time": -154, "datetimeoffset": -155, "datetime2": 93, "datetime": 93, "vector": -3}
_OBJECTS = "sys.objects o JOIN sys.schemas s USING (schema_id)"


def call(session, procedure, arguments):
    """None if it is not one of these."""
    name, ask = str(procedure).rpartition(".")[2].removesuffix("_100"), session.postgres.execute
    place = "%s, s.name, o.name", [session.database.name, *arguments[:1]]
    match name:
        case "sp_tables":
            query = f"SELECT {place[0]}, 'TABLE', NULL FROM {_OBJECTS} WHERE o.type = 'U '"
            return _result([_NAME] * 5, ask(query, place[1][:1]))
        case "sp_columns":
            found = ask(
                f"SELECT {place[0]}, c.name, user_type_id, max_length, scale, is_nullable::int"
                f" FROM {_OBJECTS} JOIN sys.columns c USING (object_id)"
                " WHERE o.name LIKE %s ORDER BY column_id",
                place[1],
            )
            rows = [
                (*named, _ODBC_TYPES[PRECEDENCE[n]], PRECEDENCE[n], size, size, scale, 10, nullable)
                for *named, n, size, scale, nullable in found
            ]
            return _result([*[_NAME] * 4, _SMALL, _NAME, INT, INT, *[_SMALL] * 3], rows)
        case "sp_pkeys":
            found = ask(
                f"SELECT {place[0]}, c.name, key_ordinal, i.name FROM {_OBJECTS}"
                " JOIN sys.indexes i USING (object_id) JOIN sys.columns c USING (object_id)"
                " JOIN sys.index_columns USING (object_id, index_id, column_id)"
                " WHERE is_primary_key AND o.name = %s",
                place[1],
            )
            return _result([*[_NAME] * 4, _SMALL, _NAME], found)
    return None


def _result(types, rows):
    return Result([(f"column{n}", type) for n, type in enumerate(types)], list(rows))
