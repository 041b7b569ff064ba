"""PostgreSQL's types, to and from the common model."""

import re

from transfer.model.types import MAX_DECIMAL_DIGITS, OTHER, TEXT, DataType, Kind

_FIXED = {
    "boolean": DataType(Kind.BOOLEAN),
    "smallint": DataType(Kind.INTEGER, 16),
    "integer": DataType(Kind.INTEGER, 32),
    "bigint": DataType(Kind.INTEGER, 64),
    "real": DataType(Kind.FLOAT, 32),
    "double precision": DataType(Kind.FLOAT, 64),
    "text": TEXT,
    "bytea": DataType(Kind.BINARY),
    "date": DataType(Kind.DATE),
    "uuid": DataType(Kind.UUID),
    "interval": DataType(Kind.INTERVAL, scale=6),
    # Not jsonb, which would reorder keys and drop repeated ones.
    "json": DataType(Kind.JSON),
}
_NAMES = {data_type: name for name, data_type in _FIXED.items()}
_TIMES = {
    "time without time zone": Kind.TIME,
    "timestamp without time zone": Kind.TIMESTAMP,
    "timestamp with time zone": Kind.TIMESTAMPTZ,
}
_MAX_VARCHAR = 10_485_760


def to_model(type_name: str) -> DataType:
    """`type_name` is what format_type() prints for a built-in type."""
    numbers = [int(number) for number in re.findall(r"(?<=[(,])-?\d+", type_name)]
    name = re.sub(r"\(.*?\)", "", type_name)
    if type_name in _FIXED:
        return _FIXED[type_name]
    if name in _TIMES:
        return DataType(_TIMES[name], scale=numbers[0] if numbers else 6)
    match name, numbers:
        case "jsonb", _:
            return _FIXED["json"]
        case "character varying", _:
            return DataType(Kind.TEXT, numbers[0] if numbers else None)
        case "character", [length]:
            return DataType(Kind.OTHER, length)
        case "numeric", [digits, scale] if 0 <= scale <= digits <= MAX_DECIMAL_DIGITS:
            return DataType(Kind.DECIMAL, digits, scale)
    return OTHER


def from_model(wanted: DataType) -> str:
    match wanted.kind:
        case Kind.INTEGER:
            bits = max(16, (wanted.size or 64) * (2 if wanted.unsigned else 1))
            return _NAMES.get(DataType(Kind.INTEGER, bits), "numeric(20,0)")
        case Kind.DECIMAL:
            return f"numeric({wanted.size},{wanted.scale})"
        case Kind.TEXT if wanted.size and wanted.size <= _MAX_VARCHAR:
            return f"character varying({wanted.size})"
        case Kind.BINARY:
            return "bytea"
        case Kind.INTERVAL:
            return "interval"
    times = {kind: name for name, kind in _TIMES.items()}
    return times.get(wanted.kind) or _NAMES.get(wanted, "text")
