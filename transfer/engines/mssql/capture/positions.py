"""How far a feed has got, and what each table was like there. The field names are stored."""

from dataclasses import dataclass, field

from transfer.engines.positions import StoredPosition


@dataclass(frozen=True)
class Commit:
    number: int = 0
    """This is a Change Tracking version or an LSN. A restored database gives out the same again."""
    time: str | None = None
    """This tells two commits of one number apart, if the server shows it."""


@dataclass(frozen=True)
class FollowedTable:
    definition: str
    """This digest changes with any DDL on the table."""
    key_sum: int | None = None
    """The hashes of its keys add up to this. It shows a lost key that Change Tracking omits."""
    instances: dict[str, int | None] = field(default_factory=dict)
    """This maps each capture instance to its lowest LSN."""


@dataclass(frozen=True)
class Position(StoredPosition):
    """`identity`, `database` and `started` are as in `SourceEvidence`."""

    identity: str
    version: Commit
    lsn: Commit
    tables: dict[str, FollowedTable]
    database: str | None = None
    started: str | None = None
