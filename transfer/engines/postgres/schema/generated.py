"""What a generated column's values depend on, and whether another server has the same.

An expression is read as the server's own parse tree. Only nodes and functions that are known to give
one result everywhere are trusted. The rest need the same surroundings, and are checked even then.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from transfer.engines.postgres.driver.connection import Connection
from transfer.model.tables import Column

_KINDS = {"s": "STORED", "v": "VIRTUAL"}
_FIRST_OWN_OID = 16384
_NO_COLLATION, _DEFAULT_COLLATION = 0, 100
# Values of bytea, real and double precision print as the settings of whoever wrote the row say.
_PRINTED_BY_SETTING = {17, 700, 701}

_EXACT_NODES = frozenset(
    {
        *("VAR", "CONST", "OPEXPR", "FUNCEXPR", "RELABELTYPE", "COERCEVIAIO", "COERCETODOMAIN"),
        *("CASE", "WHEN", "CASEEXPR", "CASEWHEN", "CASETESTEXPR", "COALESCE", "COALESCEEXPR"),
        *("BOOLEXPR", "NULLTEST", "BOOLEANTEST", "NULLIFEXPR", "DISTINCTEXPR"),
        *("ARRAY", "ARRAYEXPR", "ARRAYCOERCEEXPR", "SCALARARRAYOPEXPR"),
    }
)
_OLD_NODES = _EXACT_NODES | {"MINMAX", "MINMAXEXPR", "SUBSCRIPTINGREF", "FIELDSELECT"}
_EXACT = re.compile(
    r"(int|float)[248]+(pl|mi|mul|div|mod|um|abs|eq|ne|[lg][te])"
    r"|numeric_(add|sub|mul|mod|uminus|abs|eq|ne|[lg][te])|int[248]|float[48]|numeric|abs"
    r"|date_(pli|mii?|eq|ne|[lg][te])|(bool|enum_|uuid_)(eq|ne)|textcat"
    r"|jsonb_(object_field|array_element|extract_path)(_text)?"
)
_BY_CHARACTER = re.compile(
    r"text(eq|ne)?|varchar|length|char_length|substr(ing)?|left|right|[blr]trim|replace|split_part"
)
_NEVER = "what no other server is known to have"

_FUNCTIONS = "SELECT proname, oid::regprocedure::text FROM pg_proc WHERE oid = ANY(?::oid[])"
_ENVIRONMENT = """
    SELECT current_setting('server_version_num')::int / 10000, getdatabaseencoding(),
           concat_ws(' ', datcollate, datctype, coalesce(d ->> 'datlocprovider', 'c'),
               d ->> 'daticulocale', d ->> 'datlocale', d ->> 'daticurules', d ->> 'datcollversion'),
           current_schemas(false)::text
    FROM pg_database, to_jsonb(pg_database) d WHERE datname = current_database()"""
_SEARCHES = """
    SELECT mapcfg::regconfig::text, md5(string_agg(concat_ws(' ', maptokentype, dictname,
        dictinitoption), ',' ORDER BY maptokentype, mapseqno))
    FROM pg_ts_config_map JOIN pg_ts_dict d ON d.oid = mapdict GROUP BY mapcfg"""


def described(
    connection: Connection, column: Column, type_oid: int, kind: str, sql: str, tree: str
) -> Column:
    """`kind` is its attgenerated. `sql` and `tree` are its expression, printed and parsed."""
    nodes = set(re.findall(r"\{([A-Z]+) ", tree))
    calls = _numbers("funcid", tree)
    functions = dict[str, str]()
    for name, signature in connection.execute_repeated(_FUNCTIONS, [sorted(calls)]):
        if not _EXACT.fullmatch(name):
            functions[signature] = name
    # A substring by pattern shares its name with the one by position.
    by_character = {
        signature
        for signature, name in functions.items()
        if _BY_CHARACTER.fullmatch(name) and not (name == "substring" and ",text" in signature)
    }
    exact = nodes <= _EXACT_NODES and by_character == functions.keys()
    own_types = {oid for oid in _numbers("(?<!var)type", tree) if oid >= _FIRST_OWN_OID}
    collations = _numbers("collid", tree) - {_NO_COLLATION}
    unmatched = (
        kind not in _KINDS
        # It reads a system column, such as tableoid.
        or ":varattno -" in tree
        or max(calls, default=0) >= _FIRST_OWN_OID
        or own_types - _numbers("vartype", tree) - {type_oid}
        or (collations - {_DEFAULT_COLLATION} and (functions or not exact))
        or ("COERCEVIAIO" in nodes and _numbers("type", tree) & _PRINTED_BY_SETTING)
    )
    subjects = set[str]()
    if collations and (functions or not exact):
        subjects.add("characters" if exact else "locale")
    if own_types:
        subjects.add("path")
    if not nodes <= _OLD_NODES:
        subjects.add("version")
    subjects |= {f"search {name}" for name in re.findall(r"'([^']*)'::regconfig", sql)}
    facts = _facts(connection) if subjects else {}
    relies_on = [_NEVER] if unmatched else [facts.get(each, _NEVER) for each in sorted(subjects)]
    relies_on += [f"function {signature}" for signature in sorted(functions.keys() - by_character)]
    return replace(
        column,
        generated=f"GENERATED ALWAYS AS ({sql}) {_KINDS.get(kind, 'STORED')}",
        relies_on=tuple(relies_on),
        checked=bool(unmatched) or not exact,
    )


def unmet(connection: Connection, column: Column) -> Iterator[str]:
    """Yields what another server's column relies on and this server does not have."""
    facts = _facts(connection).values() if column.relies_on else ()
    for need in column.relies_on:
        subject, _, signature = need.partition(" ")
        if subject == "function":
            if not connection.scalar("SELECT to_regprocedure(?)", [signature]):
                yield need
        elif need not in facts:
            yield need


def expression(clause: str) -> str:
    """The expression keeps its brackets."""
    return clause.removeprefix("GENERATED ALWAYS AS ").rpartition(" ")[0]


def is_virtual(column: Column) -> bool:
    return (column.generated or "").endswith(" VIRTUAL")


def _facts(connection: Connection) -> dict[str, str]:
    """Returns what is true of this server, by subject."""
    [(version, encoding, locale, path)] = connection.execute(_ENVIRONMENT)
    facts = {
        "version": version,
        "characters": "are bytes" if encoding == "SQL_ASCII" else "are decoded",
        "locale": f"{encoding} {locale}",
        "path": path,
    }
    # Stemmers change between versions.
    facts |= {f"search {name}": f"{version} {each}" for name, each in connection.execute(_SEARCHES)}
    return {subject: f"{subject} {fact}" for subject, fact in facts.items()}


def _numbers(field: str, tree: str) -> set[int]:
    """Returns the values of every field whose name ends so."""
    return {int(number) for number in re.findall(rf"{field}(?:id)? (\d+)", tree)}
