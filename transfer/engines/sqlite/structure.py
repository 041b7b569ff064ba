"""A table's indexes, constraints and defaults. Checks exist only in the text of its definition."""

import re
from collections.abc import Iterator

from transfer.engines import meanings
from transfer.engines.sqlite.database import Connection
from transfer.model.structure import Clock, Counter, Default, ForeignKey, Index, Structure
from transfer.model.tables import Table

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^]]*\]|--[^\n]*|/\*.*?\*/|\w+|\S""", re.S)
_OTHER_OBJECTS = """
    SELECT iif(type = 'view', 'view ', 'virtual table ') || name, name FROM pragma_table_list
    WHERE schema = 'main' AND type IN ('view', 'virtual') ORDER BY 1"""
_FOREIGN_KEYS = """
    SELECT id, coalesce((SELECT name FROM sqlite_master WHERE name = "table" COLLATE NOCASE), "table"),
           "from", coalesce((SELECT name FROM pragma_table_info(k."table") p
                             WHERE iif("to" IS NULL, pk = seq + 1, p.name = "to" COLLATE NOCASE)), ''),
           on_delete, on_update
    FROM pragma_foreign_key_list(?) k ORDER BY id DESC, seq"""


def other_objects(connection: Connection, copied: set[str]) -> tuple[str, ...]:
    return tuple(label for label, name in connection.query(_OTHER_OBJECTS) if name not in copied)


def structure(connection: Connection, table: Table) -> Structure:
    name, names = table.name.name, [column.name for column in table.columns]
    objects = connection.query(
        "SELECT type, name, coalesce(sql, '') FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE",
        [name],
    )
    definitions = {each: sql for _, each, sql in objects}
    definition = definitions.get(name, "")
    left = [f"trigger {each}" for kind, each, _ in objects if kind == "trigger"]
    words = {token.upper() for token in _TOKEN.findall(definition)}
    left += ["collations"] * ("COLLATE" in words) + ["deferral of foreign keys"] * (
        "DEFERRED" in words
    )
    checks = tuple(
        meanings.check(f"{name}_check{number or ''}", sql, names)
        for number, sql in enumerate(_bracketed(definition, "CHECK"))
    )
    columns = connection.query(
        "SELECT name, coalesce(dflt_value, ''), hidden FROM pragma_table_xinfo(?)", [name]
    )
    left += [
        f"the expression that generates {column}" for column, _, hidden in columns if hidden > 1
    ]
    defaults = tuple(
        _default(column, sql) for column, sql, _ in columns if sql and sql.upper() != "NULL"
    )
    indexes = tuple(_indexes(connection, table, definitions))
    counters = _counters(connection, table, words)
    return Structure(
        indexes, _foreign_keys(connection, table), checks, defaults, counters, (), tuple(left)
    )


def _default(column: str, sql: str) -> Default:
    # SQLite's clock is UTC, so its date is not the local one that CURRENT_DATE means elsewhere.
    if re.fullmatch(r"(?i)current_timestamp|datetime\('now'\)", sql):
        return Default(column, sql, clock=Clock.UTC_NOW)
    return Default(column, sql, constant=meanings.default(column, sql).constant)


def _indexes(connection: Connection, table: Table, definitions: dict[str, str]) -> Iterator[Index]:
    listed = 'SELECT name, "unique", origin, partial FROM pragma_index_list(?)'
    listed += " WHERE origin <> 'pk' ORDER BY 1"
    parts = (
        "SELECT coalesce(name, ''), \"desc\" FROM pragma_index_xinfo(?) WHERE key ORDER BY seqno"
    )
    for name, unique, origin, partial in connection.query(listed, [table.name.name]):
        found, sql = connection.query(parts, [name]), definitions.get(name, "")
        columns, descending = tuple(c for c, _ in found), tuple(c for c, down in found if down)
        # Uniqueness that ignores case cannot be had from a plain index elsewhere.
        folded = "SELECT 1 FROM pragma_index_xinfo(?) WHERE key AND coll <> 'BINARY' COLLATE NOCASE"
        plain = not partial and all(columns) and not (unique and connection.query(folded, [name]))
        native = next((sql[t.start() :] for t in _TOKEN.finditer(sql) if t[0] == "("), None)
        if origin == "u":
            name = f"{table.name.name}_{'_'.join(columns)}_key"
        if not plain:
            names = [column.name for column in table.columns]
            columns, descending = meanings.mentioned(native or "", names), ()
        yield Index(name, columns, bool(unique), origin == "u", plain, descending, native)


def _foreign_keys(connection: Connection, table: Table) -> tuple[ForeignKey, ...]:
    spelled = {column.name.lower(): column.name for column in table.columns}
    keys: dict[int, list[tuple[str, ...]]] = {}
    for number, *part in connection.query(_FOREIGN_KEYS, [table.name.name]):
        keys.setdefault(number, []).append(tuple(part))
    found = []
    for parts in keys.values():
        parents, ours, theirs, on_delete, on_update = zip(*parts, strict=True)
        ours = tuple(spelled[name.lower()] for name in ours)
        name = f"{table.name.name}_{'_'.join(ours)}_fkey"
        found.append(ForeignKey(name, ours, "main", parents[0], theirs, on_delete[0], on_update[0]))
    return tuple(found)


def _counters(connection: Connection, table: Table, words: set[str]) -> tuple[Counter, ...]:
    """An INTEGER PRIMARY KEY fills itself. It is the one key that needs no index."""
    indexed = connection.query(
        "SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", [table.name.name]
    )
    if indexed or len(table.key) != 1:
        return ()
    used = []
    if "AUTOINCREMENT" in words:
        used = connection.query("SELECT seq FROM sqlite_sequence WHERE name = ?", [table.name.name])
    return (Counter(table.key[0], used[0][0] + 1 if used else None),)


def _bracketed(definition: str, keyword: str) -> Iterator[str]:
    """What is inside the brackets after each use of the keyword."""
    tokens = list(_TOKEN.finditer(definition))
    for index, token in enumerate(tokens[:-1]):
        if token[0].upper() == keyword and tokens[index + 1][0] == "(":
            depth = 0
            for inner in tokens[index + 1 :]:
                if not (depth := depth + (inner[0] == "(") - (inner[0] == ")")):
                    yield definition[tokens[index + 1].end() : inner.start()]
                    break
