"""What a run decided to do. Stored in the ledger and never worked out again."""

from dataclasses import dataclass, replace
from enum import StrEnum

from transfer.model.tables import Size, Split, Table
from transfer.model.types import DataType


class Locking(StrEnum):
    SNAPSHOT = "snapshot"
    UPDATE_LOCK = "update-lock"
    NO_LOCK = "no-lock"


class Phase(StrEnum):
    PLAN = "plan"
    PREPARE = "prepare"
    EXTRACT = "extract"
    LOAD = "load"
    FINALIZE = "finalize"
    VERIFY = "verify"


@dataclass(frozen=True)
class Selection:
    """The settings that decide which data a job copies. The others only tune it."""

    tables: tuple[str, ...]
    exclude: tuple[str, ...]
    locking: Locking
    staged: bool = False


@dataclass(frozen=True)
class Fit:
    """How a source table's columns go into a target table."""

    target: Table
    """The matching columns, in the source's order, each with the target's own type."""
    carried: tuple[DataType, ...]
    """The type in which each column's values travel."""
    shape: tuple[str, ...]
    """All the target table's columns, which may be more than the job fills."""
    raw: bool
    """Whether rows can go from server to server as untouched bytes."""


@dataclass(frozen=True)
class DataFile:
    name: str
    rows: int
    sha256: str


@dataclass(frozen=True)
class TablePlan:
    number: int
    source: Table
    fit: Fit
    split: Split
    size: Size
    created: bool
    """Whether this job made the target table, and so may make it anew on --clear-target."""
    files: tuple[DataFile, ...] = ()
    """Once it is staged: the file of each chunk. `split` then no longer refers to the source."""

    @property
    def name(self) -> str:
        return str(self.source.name)

    @property
    def target(self) -> Table:
        return self.fit.target

    @property
    def read(self) -> Table:
        return self._carried(self.source)

    @property
    def written(self) -> Table:
        return self._carried(self.target)

    def _carried(self, table: Table) -> Table:
        pairs = zip(table.columns, self.fit.carried, strict=True)
        return replace(table, columns=tuple(replace(column, type=t) for column, t in pairs))


_CHECKSUMS = 2**63


@dataclass(frozen=True)
class Tally:
    """Some rows of a target table. Tallies of disjoint rows add up."""

    rows: int = 0
    checksum: int = 0
    """Changes when a row is rewritten. Always 0 on an engine that has no cheap way to tell."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "checksum", self.checksum % _CHECKSUMS)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.rows + other.rows, self.checksum + other.checksum)

    def __sub__(self, other: "Tally") -> "Tally":
        return Tally(self.rows - other.rows, self.checksum - other.checksum)
