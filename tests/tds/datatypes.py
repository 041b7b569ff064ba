"""T-SQL's types, how PostgreSQL stores each, and the conversions between them.

Every time is stored as a number of 100 ns ticks since the year 1. A datetimeoffset is in UTC, with
its offset in the fraction.
"""

import time
from dataclasses import dataclass, replace

from tests.tds.errors import SqlError, Unsupported

DEFAULT_COLLATION = "SQL_Latin1_General_CP1_CI_AS"
INTEGERS = {"bit": 1, "tinyint": 1, "smallint": 2, "int": 4, "bigint": 8}
EXACT = {"decimal": None, "numeric": None, "money": (19, 4), "smallmoney": (10, 4)}
NUMBERS = (*INTEGERS, *EXACT, "real", "float")
NARROW = ("text", "char", "varchar")
STRINGS = (*NARROW, "ntext", "nchar", "nvarchar")
BYTES = ("binary", "varbinary", "image", "timestamp", "geography", "geometry")
TIMES = ("time", "date", "smalldatetime", "datetime", "datetime2", "datetimeoffset")
INCOMPARABLE = ("text", "ntext", "image", "xml", "geography", "geometry", "json", "vector")
# From lowest to highest: of two operands, the lower is converted.
PRECEDENCE = (
    *("null", *BYTES, *STRINGS, "uniqueidentifier", *NUMBERS, *TIMES),
    *("xml", "sql_variant", "hierarchyid", "json", "vector"),
)
_STORED = {
    **dict.fromkeys(("bit", "tinyint", "smallint"), "smallint"),
    **dict.fromkeys((*STRINGS, "xml", "sql_variant", "hierarchyid", "json", "null"), "text"),
    **dict.fromkeys(BYTES, "bytea"),
    **dict.fromkeys((*TIMES, *EXACT), "numeric"),
    **{"int": "int", "bigint": "bigint", "real": "real", "float": "float8"},
    "uniqueidentifier": "uuid",
    "vector": "real[]",
}
# PostgreSQL cannot store a NUL or half a surrogate pair, so two private characters stand in.
_HIDE = {0: 0xF8F0, 0xD800: 0xF8F1}
_SHOW = {stand_in: real for real, stand_in in _HIDE.items()}


@dataclass(frozen=True)
class Type:
    name: str
    size: int | None = None
    """A length (None is max), a decimal's digits or a vector's dimensions."""
    scale: int | None = None
    collation: str | None = None

    @property
    def stored(self):
        return _STORED[self.name]

    @property
    def digits(self):
        return EXACT[self.name] or (self.size, self.scale)

    @property
    def order(self):
        """Under a SQL_ collation, varchar puts a hyphen before letters and nvarchar does not."""
        collation = self.collation or DEFAULT_COLLATION
        if "_BIN" in collation:
            return '"C"'
        return "sys.narrow" if collation[:4] == "SQL_" and self.name in NARROW else "sys.wide"

    @property
    def max_length(self):
        if self.name.endswith(("char", "binary")):
            return self.size * (2 if self.name[0] == "n" else 1) if self.size else -1
        if self.name == "vector":
            return 8 + self.size * (2 if self.scale else 4)
        return INTEGERS.get(self.name, 8)


NULL, INT, BIGINT, BIT = Type("null"), Type("int"), Type("bigint"), Type("bit")
NVARCHAR, VARBINARY = Type("nvarchar"), Type("varbinary")


@dataclass(frozen=True)
class Value:
    """An expression in PostgreSQL's SQL, and the T-SQL type that it stands for."""

    sql: str
    type: Type


def quoted(text):
    return "'" + text.translate(_HIDE).replace("'", "''") + "'"


def shown(text):
    return text if text.isascii() else text.translate(_SHOW)


def constant(value, type):
    if value is None:
        return Value(f"NULL::{type.stored}", type)
    text = "\\x" + value.hex() if isinstance(value, bytes) else str(value)
    return Value(f"{quoted(text)}::{type.stored}", type)


def common(*values):
    """The values converted to one type, as an operator converts them."""
    top = max((value.type for value in values), key=lambda t: PRECEDENCE.index(t.name))
    if top.name in STRINGS:
        named = {value.type.collation for value in values} - {None}
        if len(named) > 1:
            raise SqlError(468, f"Cannot resolve the collation conflict between {sorted(named)}.")
        top = Type("varchar" if top.name in NARROW else "nvarchar", None, None, *named)
    elif top.name in BYTES:
        top = VARBINARY
    elif top.name in ("datetime2", "time", "datetimeoffset"):
        top = replace(top, scale=7)
    elif top.name in EXACT:
        top = Type("decimal", 38, max(v.type.digits[1] for v in values if v.type.name in EXACT))
    return [convert(value, top) for value in values]


def sort_key(value):
    name = value.type.name
    if name in INCOMPARABLE:
        raise SqlError(306, f"The {name} data type cannot be compared or sorted.")
    if name in STRINGS:
        # bpchar ignores trailing spaces, as T-SQL does.
        return f"(({value.sql})::bpchar COLLATE {value.type.order})"
    wrapper = {"uniqueidentifier": "sys.guid_order", "datetimeoffset": "floor"}.get(name, "")
    return f"{wrapper}({value.sql})"


def convert(value, to, style=None, storing=False):
    """CONVERT cuts a string short in silence; `storing` it in a column is an error."""
    source, sql = value.type, value.sql
    if source.name == "null":
        return constant(None, to)
    if source == to:
        return value
    if source.name == "sql_variant":
        text = Value(f"sys.variant_text({sql}, {to.name in STRINGS})", NVARCHAR)
        return convert(text, to, 1 if to.name in BYTES else style)
    if to.name == "sql_variant":
        style = 121 if source.name in TIMES else 1 if source.name in BYTES else None
        style = {"float": 3, "real": 3, "money": 2, "smallmoney": 2}.get(source.name, style)
        return Value(f"('{source.name}:' || {_printed(value, style)})", to)
    if to.name in STRINGS:
        to = replace(to, collation=to.collation or source.collation)
        sql = _printed(value, style)
        if to.name in NARROW and source.name not in NARROW:
            sql = f"sys.to_code_page({sql})"
        if to.size:
            sql = f"sys.fit({sql}, {to.size}, {to.name.endswith('varchar')}, {storing})"
        return Value(sql, to)
    return Value(_other(value, to, style, storing), to)


def _printed(value, style):
    name, sql = value.type.name, value.sql
    if name in (*STRINGS, "xml", "hierarchyid", "json"):
        return sql
    if name == "vector":
        return f"sys.print_vector({sql})"
    if name in TIMES and style == 121:
        scale = 3 if name.endswith("datetime") else value.type.scale or 0
        return f"sys.print_time({sql}, '{name}', {scale})"
    if name in BYTES and style == 1:
        return f"('0x' || upper(encode({sql}, 'hex')))"
    if name in ("float", "real") and style == 3:
        return f"ltrim(to_char(({sql})::float8, '9.9999999999999999EEEE'))"
    if name in EXACT:
        scale = 2 if name.endswith("money") and style != 2 else value.type.digits[1]
        return f"round({sql}, {scale})::text"
    if name in (*INTEGERS, "uniqueidentifier"):
        return f"upper(({sql})::text)"
    raise Unsupported(f"{name} as text in style {style}")


def _other(value, to, style, storing):
    source, sql = value.type.name, value.sql
    text = source in STRINGS
    if to.name in NUMBERS and (text or source in NUMBERS):
        if text and to.name in EXACT:
            sql = f"sys.no_exponent({sql})"
        if to.name in EXACT:
            return "({})::numeric({}, {})".format(sql, *to.digits)
        sql = f"({sql})::{to.stored}"
        return f"sys.tiny({sql})" if to.name == "tinyint" else sql
    if to.name in TIMES and (text or source in TIMES):
        sql = f"sys.parse_time({sql}, '{to.name}')" if text else sql
        return f"sys.round_time({sql}, '{to.name}', {7 if to.scale is None else to.scale})"
    if to == BIGINT and source in BYTES:
        return f"('x' || right(repeat('0', 16) || encode({sql}, 'hex'), 16))::bit(64)::bigint"
    if to == VARBINARY and source == "nvarchar" and style is None:
        return f"sys.utf16({sql})"
    if to.name in BYTES and (source in BYTES or (text and style == 1)):
        sql = f"decode(substr({sql}, 3), 'hex')" if text else sql
        padded = to.name == "binary"
        return f"sys.fit_bytes({sql}, {to.size}, {padded}, {storing})" if to.size else sql
    if to.name == "vector" and text:
        return f"sys.parse_vector({sql}, {to.size})"
    if to.name in ("uniqueidentifier", "xml", "hierarchyid", "json") and text:
        return f"({sql})::{to.stored}"
    raise SqlError(529, f"Conversion from data type {source} to {to.name} is not allowed.")


def wall_clock():
    """The time in ticks, as GETDATE() tells it."""
    return time.time_ns() // 100 + 719_162 * 864_000_000_000
