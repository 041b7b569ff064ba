"""Bringing the target's rows up to a view, within one transaction that the caller has opened.

Keys that a feed names are deleted, and read again by the reader that the load uses. Tables that
it cannot name are compared. With no feed, comparing is all there is.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from transfer.compare.comparer import Comparer, Sides, comparing
from transfer.compare.difference import Difference
from transfer.compare.recheck import Receipt
from transfer.engines.changes import Changes
from transfer.engines.feeds import Keyed
from transfer.engines.protocols import Batches, Options, Reader, View
from transfer.errors import Failed, Transient, about
from transfer.failpoints import failpoint
from transfer.ledger.state import Account
from transfer.model.plan import Handled, TablePlan, Tally
from transfer.model.tables import Span, TableName
from transfer.shaping.shaper import Shaper, copy_rows, too_many


@dataclass(frozen=True)
class Suspect:
    """A table whose committed rows must be compared."""

    account: Account
    """Fitted to its target table as that is now."""
    plan: TablePlan
    chunks: Sequence[int]
    """Those of `plan` that hold the committed rows."""


@dataclass
class Round:
    sides: Sides
    options: Options
    tick: Callable[[int], None]
    accounts: dict[int, Account]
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

    def repair(self, suspects: Sequence[Suspect]) -> None:
        if suspects:
            with comparing(self.sides, self.options, self.tick) as comparer:
                for suspect in suspects:
                    self._repair(comparer, suspect)

    def _repair(self, comparer: Comparer, suspect: Suspect) -> None:
        account = self.accounts[suspect.plan.number]
        found = comparer.compare(suspect.plan, suspect.chunks)
        if found and (receipt := comparer.repair()):
            self.receipts.append(receipt)
        tally = self.sides.target.tally(account.plan.target, checksum=True)
        if tally.rows != comparer.source_rows:
            raise Failed(
                f"After its repair {found.name} would hold {tally.rows:,} rows,"
                f" not {comparer.source_rows:,}.",
                "Nothing was changed. Is something else writing to it, or to a source read with no-lock?",
            )
        failpoint("repair")
        self.differences[suspect.plan.number] = found
        self.written += found.missing + found.different
        self.deleted += found.extra + found.different
        self._book(account, tally - account.tally, comparer.handled - account.handled)

    def apply(self, view: View, changes: Changes) -> None:
        """To the tables that have rows in the target and have not just been compared."""
        named = changes.tables
        accounts = [
            account
            for number, account in self.accounts.items()
            if account.entries and account.plan.source.name in named
            if number not in self.differences
        ]
        if accounts:
            with closing(view.reader(all(a.plan.fit.raw for a in accounts))) as reader:
                for account in accounts:
                    with about(account.plan.name):
                        self._apply(view, reader, account, changes)

    def _apply(self, view: View, reader: Reader, account: Account, changes: Changes) -> None:
        plan, target, rejects = account.plan, self.sides.target, self.sides.rejects
        shaper = Shaper(plan, target.dialect, self.sides.most_rejects)
        deleted, pardoned, name = Tally(), 0, plan.source.name
        if name not in changes.appended:
            held = rejects.keys(plan.name) if account.handled.rejected else set()
            met: set[str] = set()
            with closing(self._keys(view, reader, plan, changes)) as keys:
                deleted = target.delete(plan.written, shaper.keys(keys, held, met))
            pardoned = rejects.remove(plan.name, met)
        failpoint("round")
        spans = plan.split.spans(account.committed) if account.pending else [Span()]
        parts = ((where, span) for where in self._rows(view, plan, changes) for span in spans)
        written = copy_rows(reader, target, shaper, parts)
        # A filter, or a chunk that is not loaded yet, rightly hides rows.
        if not (plan.fit.shaped.where or account.pending):
            self._require_found(plan, changes, written.tally.rows + len(shaper.rejects))
        rejects.add(plan.name, shaper.rejects)
        self._book(account, written.tally - deleted, shaper.handled - Handled(pardoned))
        rejected = sum(each.handled.rejected for each in self.accounts.values())
        if shaper.rejects and rejected > self.sides.most_rejects:
            raise too_many(plan.name, self.sides.most_rejects)
        self.written += written.tally.rows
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

    def _keys(self, view: View, reader: Reader, plan: TablePlan, changes: Changes) -> Batches:
        # Without the job's filter, since a row that no longer meets it must go.
        table = replace(plan.read.identifying, where=changes.rewritten.get(plan.source.name))
        if table.where:
            yield from reader.read(table, Span())
        for keys in changes.keys(plan.source.name):
            assert isinstance(view, Keyed)
            self.tick(0)
            yield view.typed(table, keys)

    def _rows(self, view: View, plan: TablePlan, changes: Changes) -> Iterator[str]:
        name = plan.source.name
        if where := changes.appended.get(name) or changes.rewritten.get(name):
            yield where
            return
        for keys in changes.keys(name):
            assert isinstance(view, Keyed)
            self.tick(0)
            yield view.among(replace(plan.source, key=plan.fit.shaped.key), keys)

    def _book(self, account: Account, rows: Tally, handled: Handled) -> None:
        self.accounts[account.plan.number] = replace(
            account, repaired=account.repaired + rows, rehandled=account.rehandled + handled
        )
