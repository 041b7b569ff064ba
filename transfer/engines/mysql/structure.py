"""A table's indexes, constraints, defaults and counter, and the database's other objects."""

import re
from collections.abc import Collection, Iterator
from itertools import groupby

from transfer.engines import meanings
from transfer.engines.mysql import generated, types
from transfer.engines.mysql.catalog import as_written, ask
from transfer.engines.mysql.connection import (
    DENIED,
    MISSING,
    Connection,
    Rejected,
    literal,
    qualified,
    quote,
)
from transfer.model.structure import Check, Comment, Counter, Default, ForeignKey, Index, Structure
from transfer.model.tables import Column, Table, TableName
from transfer.model.types import Kind

_OF_TABLE = "WHERE table_schema = ? AND table_name = ?"
_TABLE = f"""
    SELECT table_comment, auto_increment, create_options, table_type
    FROM information_schema.tables {_OF_TABLE}"""
_COLUMNS = f"""
    SELECT column_name, column_default, extra, column_comment, collation_name
    FROM information_schema.columns {_OF_TABLE} ORDER BY ordinal_position"""
_INDEXES = f"""
    SELECT index_name, non_unique, index_type, column_name, sub_part, collation, {{expression}}
    FROM information_schema.statistics {_OF_TABLE} AND index_name <> 'PRIMARY'
    ORDER BY index_name, seq_in_index"""
_TRIGGERS = """
    SELECT trigger_name FROM information_schema.triggers
    WHERE event_object_schema = ? AND event_object_table = ? ORDER BY 1"""
_OTHER_OBJECTS = (
    "SELECT LOWER(table_type), table_name FROM information_schema.tables"
    " WHERE table_schema = ? AND table_type IN ('VIEW', 'SEQUENCE')",
    "SELECT 'routine', routine_name FROM information_schema.routines WHERE routine_schema = ?",
    "SELECT 'event', event_name FROM information_schema.events WHERE event_schema = ?",
)

# Constraints are read from SHOW CREATE TABLE, since the catalog hides some from a mere reader.
_NAME = r"`(?:[^`]|``)+`"
_QUALIFIED = rf"(?:{_NAME}\.)?{_NAME}"
STRING = r"'(?:[^'\\]|\\.|'')*'"
_ACTION = "RESTRICT|CASCADE|SET NULL|SET DEFAULT|NO ACTION"
_FOREIGN_KEY = re.compile(
    rf"(?m)^  CONSTRAINT ({_NAME}) FOREIGN KEY \(((?:{_NAME}|, )+)\)"
    rf" REFERENCES ({_QUALIFIED}) \(((?:{_NAME}|, )+)\)"
    rf"(?: ON DELETE ({_ACTION}))?(?: ON UPDATE ({_ACTION}))?"
)
_CHECK = re.compile(rf"(?m)^  CONSTRAINT ({_NAME}) CHECK \((.*)\)( /\*.*NOT ENFORCED \*/)?,?$")
_COLUMN_CHECK = re.compile(rf"(?m)^  ({_NAME}) (?:{_NAME}|{STRING}|[^`'\n])*? CHECK \((.*)\),?$")
_UNION = re.compile(rf"(?m)^\) ENGINE=.* UNION=\(((?:{_QUALIFIED},?)+)\)")
_MERGES = (
    "SELECT table_schema, table_name FROM information_schema.tables WHERE engine = 'MRG_MyISAM'"
)
_ESCAPES = {"0": "\0", "n": "\n", "r": "\r", "Z": "\x1a"}
_HIDDEN = "any table on which this account has no privilege, since the server hides it"


def other_objects(connection: Connection, copied: Collection[TableName]) -> tuple[str, ...]:
    found = (row for sql in _OTHER_OBJECTS for row in ask(connection, sql, connection.database))
    views = {("view", name.name) for name in copied}
    named = sorted({f"{kind} {name}" for kind, name in found if (kind, name) not in views})
    return (*named, *[_HIDDEN] * (not _sees_every_table(connection)))


def _sees_every_table(connection: Connection) -> bool:
    """Only an account with a grant on the whole database is told that a table does not exist."""
    try:
        connection.execute("SELECT 1 FROM _transfer_no_such_table")
    except Rejected as error:
        return error.code not in DENIED
    return True


def structure(connection: Connection, table: Table) -> Structure:
    place = table.name.schema, table.name.name
    [(description, following, options, kind)] = ask(connection, _TABLE, *place)
    definition = connection.show_create(table.name)
    left = [f"trigger {name}" for (name,) in ask(connection, _TRIGGERS, *place)]
    left += ["partitioning"] * ("partitioned" in (options or ""))
    left += ["system versioning and earlier rows"] * (kind == "SYSTEM VERSIONED")
    comments = [Comment(None, description)] if description else []
    defaults, counters = [], []

    for name, printed, extra, comment, collation in ask(connection, _COLUMNS, *place):
        column, extra = table.column(name), extra.lower()
        if "auto_increment" in extra:
            counters.append(Counter(name, following))
        elif not column.generated and (sql := _default_sql(connection, column, printed, extra)):
            if default := _default(connection, table, column, sql):
                defaults.append(default)
            else:
                left.append(f"default of {name}")
        comments += [Comment(name, comment)] if comment else []
        left += [f"ON UPDATE of {name}"] * ("on update" in extra)
        left += [f"invisibility of {name}"] * ("invisible" in extra)
        if not generated.is_portable(table, column):
            left.append(f"the expression that generates {name}")
        if collation and collation not in types.EXACT_COLLATIONS and not collation.endswith("_bin"):
            left.append(f"collation {collation}")

    checks, names = [], [column.name for column in table.columns]
    in_columns = [(*found, "") for found in _COLUMN_CHECK.findall(definition)]
    for name, sql, unenforced in in_columns + _CHECK.findall(definition):
        if unenforced:
            left.append(f"check {_names(name)[0]}")
        else:
            checks.append(_check(_names(name)[0], sql, names))
    keys = tuple(foreign_keys(connection, table.name, definition))
    parts = tuple(_indexes(connection, table)), keys, tuple(checks), tuple(defaults)
    return Structure(*parts, tuple(counters), tuple(comments), tuple(dict.fromkeys(left)))


def _names(quoted: str) -> tuple[str, ...]:
    return tuple(name[1:-1].replace("``", "`") for name in re.findall(_NAME, quoted))


def _check(name: str, sql: str, columns: list[str]) -> Check:
    """The server quotes every column's name, so those involved are known exactly."""
    found = meanings.check(name, sql, columns)
    involved = tuple(column for column in found.columns if quote(column).lower() in sql.lower())
    return Check(name, involved, sql, found.comparisons)


def _indexes(connection: Connection, table: Table) -> Iterator[Index]:
    query = _INDEXES.format(expression="NULL" if connection.mariadb else "expression")
    names = [column.name for column in table.columns]
    found = ask(connection, query, table.name.schema, table.name.name)
    for (name, repeats, method), rows in groupby(found, lambda row: row[:3]):
        kind = f"{method} " if method in ("FULLTEXT", "SPATIAL") else ""
        plain, parts, descending = not kind, [], []
        columns: list[str] = []
        for *_, column, prefix, order, expression in rows:
            if expression:
                part = f"({as_written(connection, expression)})"
                columns += meanings.mentioned(part, names)
            elif column in names:
                part = quote(column) + (f"({prefix})" if prefix and not kind else "")
                columns.append(column)
            else:
                # The hidden end of a system-versioned table's period.
                continue
            plain = plain and not (prefix or expression)
            descending += [column] * (order == "D" and not expression)
            parts.append(part + " DESC" * (order == "D"))
        native = None if plain else f"{kind}({', '.join(parts)})"
        unique = not int(repeats)
        constraint = unique and plain and not descending
        yield Index(name, tuple(columns), unique, constraint, plain, tuple(descending), native)


def foreign_keys(connection: Connection, table: TableName, definition: str) -> Iterator[ForeignKey]:
    unsaid = "RESTRICT" if connection.mariadb else "NO ACTION"
    for name, ours, to, theirs, on_delete, on_update in _FOREIGN_KEY.findall(definition):
        schema, parent = (table.schema, *_names(to))[-2:]
        actions = on_delete or unsaid, on_update or unsaid
        yield ForeignKey(_names(name)[0], _names(ours), schema, parent, _names(theirs), *actions)


def merged(connection: Connection) -> Iterator[tuple[TableName, TableName]]:
    """Each member of a MERGE table that this account may read, in any database, with that table."""
    for schema, name in ask(connection, _MERGES):
        try:
            definition = connection.show_create(merge := TableName(schema, name))
        except Rejected as error:
            if error.code not in (*DENIED, MISSING):
                raise
            continue
        for member in re.findall(_QUALIFIED, ",".join(_UNION.findall(definition))):
            database, table = (schema, *_names(member))[-2:]
            yield TableName(database, table), merge


def _default_sql(
    connection: Connection, column: Column, printed: str | None, extra: str
) -> str | None:
    """MariaDB prints SQL. MySQL prints a constant's bare value, and marks an expression."""
    if printed is None or connection.mariadb:
        return None if printed == "NULL" else printed
    if "default_generated" in extra:
        return as_written(connection, printed)
    is_bare = column.type.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT, Kind.BINARY)
    return printed if is_bare and printed else literal(printed)


def unquoted(string: str) -> str:
    return re.sub(r"\\(.)|''", lambda m: _ESCAPES.get(m[1], m[1] or "'"), string[1:-1])


def _default(connection: Connection, table: Table, column: Column, sql: str) -> Default | None:
    name = column.name
    if bits := re.fullmatch("b'([01]+)'", sql):
        return Default(name, sql, str(int(bits[1], 2)))
    if not re.fullmatch(STRING, sql):
        # A sequence is named with its database, and so would still be the source's.
        if "?" in sql or re.search(r"\b(next|last|set)val\(", sql):
            return None
        found = meanings.default(name, sql)
        is_bare = found.constant is not None or sql.startswith(("0x", "x'")) or sql.endswith(")")
        return Default(name, sql if is_bare else f"({sql})", found.constant, found.clock)
    text = unquoted(sql)
    is_binary = column.type.kind is Kind.BINARY
    if "?" in text or (is_binary and not text.isascii()):
        # The catalog prints "?" for what it cannot hold. The true value can be had only from a row.
        query = f"SELECT DEFAULT({quote(name)}) FROM {qualified(table.name)} LIMIT 1"
        if not (rows := connection.execute(query)):
            return None
        if is_binary:
            return Default(name, f"x'{rows[0][0].hex()}'")
        text = rows[0][0]
        sql = literal(text).replace("\0", "\\0")
    return Default(name, sql, None if "\0" in text else text)
