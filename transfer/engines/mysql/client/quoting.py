"""Names and values as SQL, for a session whose `sql_mode` allows backslash escapes."""

from transfer.model.tables import TableName


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def qualified(name: TableName) -> str:
    return f"{quote(name.schema)}.{quote(name.name)}"


def literal(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, int):
        return str(value)
    return "'" + str(value).replace("\\", "\\\\").replace("'", "''").replace("\0", "\\0") + "'"
