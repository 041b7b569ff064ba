"""Bringing the target's rows up to a view, within one transaction that the caller has opened.

Keys that a feed names are deleted, and read again by the reader that the load uses. Tables that
it cannot name are compared. With no feed, comparing is all there is.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from transfer.arrow.batches import Batches
from transfer.compare.comparer import Comparer, Sides, comparing
from transfer.compare.difference import Difference
from transfer.compare.recheck import Receipt
from transfer.engines.changes import Changes
from transfer.engines.contracts.base import Options
from transfer.engines.contracts.feed import KeyLookup
from transfer.engines.contracts.source import Reader, Snapshot
from transfer.errors import Failed, Transient, in_table
from transfer.failpoints import failpoint
from transfer.ledger.state import TableState
from transfer.model.plan import BadValueCounts, RowTotals, TablePlan
from transfer.model.tables import Span, TableName
from transfer.shaping.shaper import Shaper, copy_rows, too_many


@dataclass(frozen=True)
class TableToCompare:
    """A table whose committed rows must be compared."""

    table: TableState
    """Fitted to its target table as that is now."""
    plan: TablePlan
    chunks: Sequence[int]
    """Those of `plan` that hold the committed rows."""


@dataclass
class Round:
    sides: Sides
    options: Options
    tick: Callable[[int], None]
    tables: dict[int, TableState]
    """By table number. They are kept in step with what is written."""
    unreliable: set[TableName]
    """Gathers the tables whose rows were not found by their keys, for the next round to compare."""
    differences: dict[int, Difference] = field(default_factory=dict)
    receipts: list[Receipt] = field(default_factory=list)
    """What the repairs wrote, to be read back after the commit."""
    written: int = 0
    deleted: int = 0
    """A row that was updated counts as both."""
    transaction: str | None = None
    """The target's."""

    def repair(self, suspects: Sequence[TableToCompare]) -> None:
        if suspects:
            with comparing(self.sides, self.options, self.tick) as comparer:
                for suspect in suspects:
                    self._repair(comparer, suspect)

    def _repair(self, comparer: Comparer, suspect: TableToCompare) -> None:
        table = self.tables[suspect.plan.number]
        found = comparer.compare(suspect.plan, suspect.chunks)
        if found and (receipt := comparer.repair()):
            self.receipts.append(receipt)
        totals = self.sides.target.totals(table.plan.target, checksum=True)
        if totals.rows != comparer.source_rows:
            raise Failed(
                f"After its repair {found.name} would hold {totals.rows:,} rows,"
                f" not {comparer.source_rows:,}.",
                "Nothing was changed. Is something else writing to it, or to a source read with no-lock?",
            )
        failpoint("repair")
        self.differences[suspect.plan.number] = found
        self.written += found.missing + found.different
        self.deleted += found.extra + found.different
        self._book(table, totals - table.totals, comparer.bad_values - table.bad_values)

    def apply(self, snapshot: Snapshot, changes: Changes) -> None:
        """To the tables that have rows in the target and have not just been compared."""
        named = changes.tables
        tables = [
            table
            for number, table in self.tables.items()
            if table.chunks and table.plan.source.name in named
            if number not in self.differences
        ]
        if tables:
            with closing(snapshot.reader(all(a.plan.fit.raw for a in tables))) as reader:
                for table in tables:
                    with in_table(table.plan.name):
                        self._apply(snapshot, reader, table, changes)

    def _apply(
        self, snapshot: Snapshot, reader: Reader, table: TableState, changes: Changes
    ) -> None:
        plan, target, rejects = table.plan, self.sides.target, self.sides.rejects
        shaper = Shaper(plan, target.dialect, self.sides.max_rejects)
        deleted, pardoned, name = RowTotals(), 0, plan.source.name
        if name not in changes.appended:
            held = rejects.keys(plan.name) if table.bad_values.rejected else set()
            met: set[str] = set()
            with closing(self._keys(snapshot, reader, plan, changes)) as keys:
                deleted = target.delete(plan.written, shaper.keys(keys, held, met))
            pardoned = rejects.remove(plan.name, met)
        failpoint("round")
        spans = plan.split.spans(table.committed) if table.pending else [Span()]
        parts = ((where, span) for where in self._rows(snapshot, plan, changes) for span in spans)
        written = copy_rows(reader, target, shaper, parts)
        # A filter, or a chunk that is not loaded yet, rightly hides rows.
        if not (plan.fit.shaped.where or table.pending):
            self._require_found(plan, changes, written.totals.rows + len(shaper.rejects))
        rejects.add(plan.name, shaper.rejects)
        self._book(table, written.totals - deleted, shaper.bad_values - BadValueCounts(pardoned))
        rejected = sum(each.bad_values.rejected for each in self.tables.values())
        if shaper.rejects and rejected > self.sides.max_rejects:
            raise too_many(plan.name, self.sides.max_rejects)
        self.written += written.totals.rows
        self.deleted += deleted.rows
        self.transaction = written.transaction or self.transaction

    def _require_found(self, plan: TablePlan, changes: Changes, found: int) -> None:
        """A key that is not found has had its row deleted, which is right only if the source did so."""
        name = plan.source.name
        if name in changes.appended or name in changes.rewritten:
            return
        if (lacking := changes.distinct[name] - changes.gone[name] - found) > 0:
            self.unreliable.add(name)
            raise Transient(
                f"The keys of {lacking:,} changed rows of {plan.name} found no row in the source,"
                " so the round was undone and the table will be compared."
            )

    def _keys(
        self, snapshot: Snapshot, reader: Reader, plan: TablePlan, changes: Changes
    ) -> Batches:
        # Without the job's filter, since a row that no longer meets it must go.
        table = replace(plan.read.identifying, where=changes.rewritten.get(plan.source.name))
        if table.where:
            yield from reader.read(table, Span())
        for keys in changes.keys(plan.source.name):
            assert isinstance(snapshot, KeyLookup)
            self.tick(0)
            yield snapshot.parse_keys(table, keys)

    def _rows(self, snapshot: Snapshot, plan: TablePlan, changes: Changes) -> Iterator[str]:
        name = plan.source.name
        if where := changes.appended.get(name) or changes.rewritten.get(name):
            yield where
            return
        for keys in changes.keys(name):
            assert isinstance(snapshot, KeyLookup)
            self.tick(0)
            yield snapshot.key_filter(replace(plan.source, key=plan.fit.shaped.key), keys)

    def _book(self, table: TableState, rows: RowTotals, bad_values: BadValueCounts) -> None:
        self.tables[table.plan.number] = replace(
            table,
            repaired=table.repaired + rows,
            repair_bad_values=table.repair_bad_values + bad_values,
        )
