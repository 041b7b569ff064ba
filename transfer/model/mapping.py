"""What a job says about one table."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Mapping:
    """Columns go by their names in the source."""

    schema: str | None = None
    to: str | None = None
    columns: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    rename: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    compute: dict[str, str] = field(default_factory=dict)
    where: str | None = None
    key: tuple[str, ...] = ()


@dataclass(frozen=True)
class Policy:
    """What to do with a value that cannot be stored. With neither, the run stops."""

    replace: dict[str, str] = field(default_factory=dict)
    """An expression over the value's text, by column."""
    set_aside: bool = False
