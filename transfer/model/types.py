"""The common model of column types. Each engine maps to and from it, never to another engine."""

from dataclasses import dataclass
from enum import StrEnum

MAX_DECIMAL_DIGITS = 38


class Kind(StrEnum):
    BOOLEAN = "boolean"
    INTEGER = "integer"
    FLOAT = "float"
    DECIMAL = "decimal"
    TEXT = "text"
    BINARY = "binary"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    INTERVAL = "interval"
    UUID = "uuid"
    JSON = "json"
    OTHER = "other"
    """Anything else. It travels as the text that its own engine prints and reads back."""


@dataclass(frozen=True)
class DataType:
    kind: Kind
    size: int | None = None
    """Bits of an integer or float, digits of a decimal, most characters or bytes of a string."""
    scale: int | None = None
    """Digits after the point, of a decimal or of a time's seconds."""
    unsigned: bool = False

    @property
    def integer_range(self) -> tuple[int, int]:
        bits = self.size or 64
        return (0, 2**bits - 1) if self.unsigned else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


TEXT = DataType(Kind.TEXT)
OTHER = DataType(Kind.OTHER)
BIGINT = DataType(Kind.INTEGER, 64)
DOUBLE = DataType(Kind.FLOAT, 64)


def carried_as(source: DataType, target: DataType) -> DataType | None:
    """The type in which values can go from one column to another without being altered.

    The target may still be too small for some values (an integer's range, a text's length);
    those are caught one by one. None where it would round or reinterpret them unnoticed.
    """
    if target.kind is Kind.TEXT and source.kind is not Kind.BINARY:
        return source if source.kind is Kind.OTHER else TEXT
    if source.kind is Kind.INTEGER and target.kind is Kind.DECIMAL:
        return source
    if source.kind is not target.kind or source.kind in (Kind.OTHER, Kind.JSON):
        return None
    if source.kind is Kind.FLOAT and source.size != target.size:
        return None
    return source if (target.scale or 0) >= (source.scale or 0) else None
