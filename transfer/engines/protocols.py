"""What a database must offer. Engines gather evidence and move rows; they decide nothing.

Every method raises a `TransferError`, never its driver's own exceptions.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from transfer.engines.sql.dialect import Dialect
from transfer.job.urls import Endpoint
from transfer.model.limits import Budget
from transfer.model.plan import Locking, RowTotals
from transfer.model.structure import Structure
from transfer.model.tables import Column, Size, Span, Split, Table, TableName
from transfer.safety.evidence import SourceEvidence

BATCH_BYTES = 4 << 20
"""About how large a reader lets one batch grow. PostgreSQL's compiled reader has a size of its own."""

# Generators, so that a read that is given up can be closed.
Batches = Generator[pa.RecordBatch, None, None]
Blocks = Generator[bytes, None, None]
Choose = Callable[[Sequence[TableName]], list[TableName]]


@dataclass(frozen=True)
class Options:
    workers: int
    lock_timeout: int
    scratch: Path
    """A private folder that is emptied when the runner starts and when it ends."""
    followed: bool = False
    """More rows will come, so a column with no values yet says nothing of what it will hold."""
    budget: Budget = field(default_factory=Budget)
    checkpoint: Callable[[], None] = lambda: None
    """To be called during a long wait. It raises if the job has been told to stop."""
    hides: bool = False
    """The job masks or drops columns, so rows that it clears must not stay in a file's free space."""
    same_engine: bool = False
    """The source and the target are of one engine."""


class Reader(Protocol):
    """One worker's way into a view."""

    def read(self, table: Table, span: Span) -> Batches:
        """Batches with the schema `values.arrow_schema(table)`.

        Any column but a binary one may be asked for as text. A value that its type cannot
        hold exactly raises `BadValue`.
        """

    def close(self) -> None: ...


Readers = Callable[[bool], Reader]
"""`Snapshot.reader`, or anything else that gives the same rows."""


class Snapshot(Protocol):
    """The chosen tables at one moment, safe from DDL. It never reconnects."""

    evidence: SourceEvidence
    database_id: str
    """A session's `place` if the two are one database. A replica gives just the part before any @."""

    def describe(self, name: TableName) -> tuple[Table, Size]: ...

    def split(self, table: Table, size: Size, chunk_rows: int) -> Split:
        """A table that is given without its key must be cut by something else."""

    def reader(self, raw: bool) -> Reader:
        """`raw` says that it will be used as a `RawReader`."""

    def unchanged(self, table: Table, spans: list[Span], rows: int, since: SourceEvidence) -> bool:
        """A cheap proof that these `rows` read as they did `since`. False means "cannot tell"."""

    def alive(self) -> bool: ...

    def close(self) -> None: ...


class Source(Protocol):
    """One that has `always_staged = True` is only ever read by a staged job.

    It may have `locks`, which says by `Locking` what is held, where that is not the usual.
    """

    def __init__(self, endpoint: Endpoint, options: Options) -> None: ...

    def open_snapshot(self, choose: Choose, locking: Locking) -> Snapshot:
        """`choose` is given all the source's tables and views, and returns those that the view covers."""


@dataclass(frozen=True)
class TargetTable:
    """A table that the target already has."""

    table: Table
    relation: str
    """SQL that means this table's rows and no others."""
    rules: str | None = None
    """Triggers or cascades that a write would fire and that this session cannot hold off."""
    unfit: str | None = None
    """Why no rows can be written to it at all."""
    alterable: bool = True
    required: tuple[str, ...] = ()
    """Columns that an INSERT must fill."""
    foreign_keys: tuple[str, ...] = ()
    """The names of those, from or to it, that cannot be held off. They are not among `rules`."""
    referenced_by: tuple[TableName, ...] = ()
    """Tables whose foreign keys keep it from being emptied without them."""
    lifted_by: str | None = None
    """A statement after which the session could hold off its `rules` and `foreign_keys`."""


@dataclass(frozen=True)
class WriteResult:
    totals: RowTotals
    bytes: int
    transaction: str | None


class Session(Protocol):
    """One connection to a target."""

    dialect: Dialect
    default_schema: str
    database_id: str

    def transaction(self) -> AbstractContextManager[None]: ...

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """With `parameters`, every ? in `sql` stands for one."""

    def inspect(self, name: TableName) -> TargetTable | None: ...

    def create(self, table: Table) -> None:
        """With its schema, if that is missing. `SqlTables` has this and `clear`, given a dialect."""

    def clear(self, drop: Sequence[TableName], empty: Sequence[str]) -> None:
        """`empty` holds the `relation` of each table that is to be kept, without its rows."""

    def write(self, table: Table, batches: Iterable[pa.RecordBatch]) -> WriteResult:
        """Append within the open transaction, with the table's rules held off."""

    def delete(self, table: Table, batches: Iterable[pa.RecordBatch]) -> RowTotals:
        """Delete every row that exactly equals a given one of `table.identifying`, NULLs included."""

    def read(self, table: Table) -> Batches:
        """The committed rows, as `Reader.read` gives them.

        `table.where`, if set, is a condition on whole numbers. It only saves work, so it may be ignored.
        """

    def totals(self, table: Table, checksum: bool) -> RowTotals:
        """With `checksum`, the sum of the tallies that `write` returned, if nothing else wrote."""

    def close(self) -> None: ...


class Target(Protocol):
    """One that has `on_server = True` can be written from several machines at once."""

    def __init__(self, endpoint: Endpoint, options: Options) -> None: ...

    def connect(self, run: str, write: bool) -> Session:
        """Without `write`, nothing is created or changed, and all reads are of one moment."""

    def evict(self, run: str) -> None:
        """End every connection that was opened to write for `run`, and wait for them to go."""


@runtime_checkable
class RunsScripts(Protocol):
    """A target that runs the user's own SQL. A source's is run by the target of its engine."""

    def console(self) -> AbstractContextManager[Callable[[str], None]]:
        """A connection of its own. What it is given holds any number of statements, and is committed."""


@runtime_checkable
class RunsQueries(Protocol):
    """A source that has no target, and so answers a job's condition itself."""

    def ask(self, query: str) -> list[tuple[Any, ...]]: ...


class Shared(Protocol):
    """The view of a `SharesSnapshot` source."""

    def export_snapshot(self, name: TableName) -> str:
        """All that another machine needs to read this table under the view. It holds no secret."""


@runtime_checkable
class SharesSnapshot(Protocol):
    """A source whose views other processes can read under, for as long as the views are open."""

    def join(self, invitation: str, raw: bool) -> Reader:
        """As `Snapshot.reader`, for the one table. Raises `SnapshotLost` if the view has been closed."""


@runtime_checkable
class ReflectsConstraints(Protocol):
    """A view that can tell what its tables have besides columns and a key."""

    def structure(self, name: TableName) -> Structure: ...


@runtime_checkable
class DefinesTypes(Protocol):
    """A session that can be given the `definitions` of another server of its engine."""

    def can_define(self, column: Column) -> bool: ...

    def redefine(self, table: Table) -> None:
        """Make the types that its columns need, or let them hold what the source's now do."""


@runtime_checkable
class ChecksTables(Protocol):
    """A session that can tell, without writing, that it would fail to make a table."""

    def check_creatable(self, table: Table) -> None:
        """Raises `Failed`, with the remedy."""


@runtime_checkable
class RawReader(Protocol):
    """For two servers of one engine, which can skip Arrow."""

    def read_raw(self, table: Table, span: Span) -> Blocks: ...


@runtime_checkable
class RawWriter(Protocol):
    def write_raw(self, table: Table, blocks: Iterable[bytes]) -> WriteResult: ...
