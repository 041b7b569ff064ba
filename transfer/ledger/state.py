"""What a ledger says, as plain data."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from transfer.engines.protocols import Written
from transfer.model.plan import Handled, Phase, Selection, TablePlan, Tally
from transfer.model.tables import TableName
from transfer.safety.evidence import SourceEvidence


@dataclass(frozen=True)
class Entry:
    table: int
    chunk: int
    epoch: int
    written: Written
    handled: Handled


@dataclass(frozen=True)
class Account:
    """One table's part of the ledger."""

    plan: TablePlan
    entries: tuple[Entry, ...]
    repaired: Tally
    """What repairs have added to the chunks' own tallies."""
    rehandled: Handled

    @property
    def handled(self) -> Handled:
        return sum((entry.handled for entry in self.entries), self.rehandled)

    @property
    def loaded(self) -> Tally:
        return sum((entry.written.tally for entry in self.entries), Tally())

    @property
    def tally(self) -> Tally:
        return self.loaded + self.repaired

    @property
    def committed(self) -> list[int]:
        return sorted(entry.chunk for entry in self.entries)

    @property
    def pending(self) -> list[int]:
        return sorted(set(range(self.plan.split.chunks)).difference(self.committed))


@dataclass(frozen=True)
class Watermark:
    round: int
    position: str
    released: bool = False


@dataclass(frozen=True)
class Books:
    """All that the ledger holds about one run."""

    run: str
    job: str
    epoch: int
    holder: str
    """The runner that raised the epoch."""
    phase: Phase
    selection: Selection
    evidence: SourceEvidence
    accounts: tuple[Account, ...]
    watermark: Watermark | None

    def without(self, names: Collection[TableName]) -> "Books":
        tables = tuple(table for table in self.evidence.tables if table.name not in names)
        accounts = tuple(a for a in self.accounts if a.plan.source.name not in names)
        return replace(self, accounts=accounts, evidence=replace(self.evidence, tables=tables))

    @property
    def begun(self) -> bool:
        """Whether any row has been kept, in the target or in staged files."""
        return any(a.tally.rows or a.handled.rejected or a.plan.files for a in self.accounts)

    @property
    def needs_new_feed(self) -> bool:
        """With no position or no row to lose, a feed is made anew rather than read."""
        return not self.watermark or (self.loading and not self.begun)

    @property
    def loading(self) -> bool:
        return any(account.pending for account in self.accounts)

    @property
    def to_extract(self) -> bool:
        return self.selection.staged and not any(account.plan.files for account in self.accounts)

    @property
    def loading_from_files(self) -> bool:
        return any(account.pending and account.plan.files for account in self.accounts)


@dataclass(frozen=True)
class Claim:
    run: str
    job: str
    plan: TablePlan
