"""What a database must offer to be followed. A feed says only which rows changed, never to what."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import pyarrow as pa

from transfer.engines.changes import Changes, Keys
from transfer.engines.protocols import Choose, Snapshot
from transfer.errors import TransferError
from transfer.model.tables import Table, TableName


@dataclass(frozen=True)
class Requirements:
    unmet: list[TransferError] = field(default_factory=list)
    """Every requirement that is not met. Each remedy holds the statements that would meet it."""
    notes: dict[TableName, str] = field(default_factory=dict)
    """For each table whose changes cannot be named by key: words to follow its name."""


@dataclass(frozen=True)
class FeedPosition:
    position: str
    """A document that only the feed reads. It is stored in the ledger, with the round's rows."""
    shown: str
    """The same in a few characters, as the database's own tools print it."""
    held_bytes: int | None = None
    """How much log the source keeps for this feed alone."""


class Feed(Protocol):
    """One run's feed. It connects when first used, and again after `close`.

    Each of the `tables` is the source's, with the `key` by which its rows are to be named, if any.
    """

    def check_requirements(self, snapshot: Snapshot, tables: Sequence[Table]) -> Requirements:
        """Changes nothing."""

    def prepare(self, choose: Choose, anew: bool) -> None:
        """Before a view is opened: make what the source needs for the chosen tables to be followed.

        Without `anew`, nothing that has been lost is made again, since that would hide a gap.
        """

    def read(
        self, snapshot: Snapshot, tables: Sequence[Table], since: str | None, changes: Changes
    ) -> FeedPosition:
        """Name every row that the view may show otherwise than did the view of `since`.

        Naming too much is harmless. The position never passes a transaction that the view cannot
        see. With no `since`, only the position is wanted. Raises `Refused` for a gap (`log_gone`)
        or a restored source.
        """

    def has_changes(self) -> bool:
        """Without opening a view. False only if nothing has committed since the last `read`."""

    def acknowledge(self, position: str) -> None:
        """The target has committed it, so the source may discard its log up to there."""

    def release(self) -> None:
        """Undo `prepare`. It can be run again."""

    def close(self) -> None: ...


@runtime_checkable
class HasLog(Protocol):
    """A source that has a log. Its views must be `KeyLookup`."""

    def feed(self, job: str, run: str) -> Feed: ...


@runtime_checkable
class RetainsLog(Protocol):
    """A feed for which the source keeps its log, however much that comes to."""

    def held_bytes(self) -> int | None:
        """None if the feed has been lost."""

    def manual_cleanup_sql(self) -> str:
        """The statements that `release` stands for."""


@runtime_checkable
class KeyLookup(Protocol):
    """A view that can find rows by the keys that its source's feed gives."""

    def key_filter(self, table: Table, keys: Keys) -> str:
        """A condition for `Table.where`: the key is exactly one of these, whatever its collation."""

    def parse_keys(self, table: Table, keys: Keys) -> pa.RecordBatch:
        """The keys as a reader would give `table`, which has only the key's columns."""


@runtime_checkable
class WatermarkColumn(Protocol):
    """A view that can be followed by a watermark column."""

    def max_value(self, table: Table, column: str) -> str | None:
        """As text that only the source parses. It may be rounded down, but never up.

        Dates and times that are later than the source's clock are passed over: one stray row would
        otherwise carry the mark past every real change.
        """

    def since_filter(self, table: Table, column: str, mark: str) -> str:
        """A condition for `Table.where`: the column is at or past the mark, or NULL."""

    def open_transactions(self) -> frozenset[str] | None:
        """Other clients' that are open now, or None for an engine that has no way to list them.

        Raises `Hidden` if the login may not see them, or if they are on a replica's primary.
        """


@runtime_checkable
class ListsWriters(Protocol):
    """A view that can see writes which have not committed yet."""

    def writers(self) -> list[str]:
        """Each open transaction that has written to the view's tables, in words.

        Raises `Hidden`, as `WatermarkColumn.open_transactions` does.
        """
