"""Rounds, until stopped. Each is as light as it can be; anything unusual goes to a whole attempt."""

from dataclasses import replace
from time import monotonic

from trackingdb.database import now
from trackingdb.logs import Level
from trackingdb.states import State
from transfer.capture import feed as feeding
from transfer.capture.confirm import confirm_repairs, unconfirmed
from transfer.capture.round import Round
from transfer.compare.difference import Difference
from transfer.engines.changes import Changes
from transfer.engines.protocols import Session, View
from transfer.errors import Failed, LoginFailed
from transfer.failpoints import failpoint
from transfer.ledger.state import Books
from transfer.model.plan import Capture, Phase
from transfer.model.tables import TableName
from transfer.resume.check import chooser, proved, suspect
from transfer.run.attempt import attempt
from transfer.run.course import whole_course
from transfer.run.request import Goal, Order
from transfer.runtime.context import Context
from transfer.safety.evidence import SourceEvidence

# A position that moved with no change to the tables is stored only this often. Until it is
# stored it cannot be acknowledged, and the source keeps its log.
_IDLE_SECONDS = 5
_BEAT_SECONDS = 0.5


class Unusual(Exception):
    """The source's tables, or the target's, are not as the ledger knows them."""


def follow(context: Context, order: Order, reached: Phase) -> list[Difference]:
    whole_course(context, order, reached)
    settings, again = context.job.settings, Order(order.command, Goal.SYNC)
    while True:
        context.enter(Phase.CATCH_UP)
        context.control.following = True
        if context.journal:
            context.journal.set_state(State.FOLLOWING, "all is loaded")
        by_column = settings.capture is Capture.WATERMARK
        compare_at = monotonic() + (settings.compare_seconds if by_column else float("inf"))
        rounds = Rounds(context)
        try:
            while monotonic() < compare_at and not rounds.unprepared:
                # However short the interval, at most half of the time goes on comparing.
                pause = max(settings.round_interval, rounds.comparing)
                if pause > _IDLE_SECONDS:
                    context.close_feed()
                context.control.idle(pause)
                context.rest()
                rounds.run()
        except LoginFailed:
            raise
        except (Unusual, Failed) as error:
            # Such as an index that the source has dropped. If it fails again, that is the end.
            why = error.public if isinstance(error, Failed) else str(error)
            context.log(Level.BASIC, f"checking every table. {why}")
            context.release_view()
            context.close_feed()
            # At once, since the source may refuse updates of a table until it leaves the feed.
            context.prepare_feed(chooser(rounds.books), anew=False, needed=True)
        attempt(context, again, Phase.CATCH_UP)


class Rounds:
    def __init__(self, context: Context) -> None:
        assert context.books and context.books.watermark
        self._context, self.books = context, context.books
        self._position = context.books.watermark.position
        self._stored_at = self._beat_at = monotonic()
        self.unprepared, self.comparing = False, 0.0

    def run(self) -> bool:
        """Returns whether the source had changed."""
        context, as_of, moved = self._context, now(), False
        assert self.books.watermark
        self.comparing = 0
        unstored = self._position != self.books.watermark.position
        due = monotonic() - self._stored_at > _IDLE_SECONDS
        if (unstored and due) or context.feed.stirred():
            try:
                moved = self._round(context.open_view(chooser(self.books), None), due)
            finally:
                context.release_view()
        context.control.as_of = as_of
        if context.journal and monotonic() - self._beat_at >= _BEAT_SECONDS:
            self._beat_at = monotonic()
            context.journal.in_step(as_of)
        return moved

    def _round(self, view: View, due: bool) -> bool:
        context, books = self._context, self.books
        assert books.watermark
        if view.evidence.outline != books.evidence.outline:
            raise Unusual("The source's tables have changed.")
        reading = feeding.read(context, view, (a.plan for a in books.accounts), self._position)
        changes, self._position = reading.changes, reading.reached.position
        self.unprepared = changes.unprepared
        if not (changes.tables or (due and self._position != books.watermark.position)):
            return False
        with context.session(write=True) as (session, ledger):
            _require_no_rules(session, books, changes.tables)
            began = monotonic()
            suspects = [
                suspect(context, view, account)
                for account in books.accounts
                if account.plan.source.name in changes.compare
                and not proved(context, view, session, books, account)
            ]
            done = context.round(None, session, books.accounts)
            with ledger.fenced(books.epoch, lambda: failpoint("before-commit")):
                done.repair(suspects)
                self.comparing = monotonic() - began
                done.apply(view, changes)
                for before in books.accounts:
                    if (after := done.accounts[before.plan.number]) is not before:
                        ledger.adjust(after)
                evidence = _evidence_after(books, view, done, changes)
                if (stored := unconfirmed(evidence, done)) != books.evidence:
                    ledger.set_evidence(stored)
                watermark = ledger.advance(books.watermark, self._position)
            confirm_repairs(context, ledger, books.epoch, done, evidence)
        feeding.settle(context, view, reading, done, watermark.round)
        accounts = tuple(done.accounts.values())
        self.books = replace(books, accounts=accounts, evidence=evidence, watermark=watermark)
        context.show(self.books)
        self._stored_at = monotonic()
        return bool(changes.transactions or done.written or done.deleted)


def _require_no_rules(session: Session, books: Books, changed: set[TableName]) -> None:
    """A round deletes rows to replace them, so a cascade or trigger made meanwhile must not fire."""
    for plan in (a.plan for a in books.accounts if a.plan.source.name in changed):
        present = session.inspect(plan.target.name)
        if present and (present.rules or present.foreign_keys):
            raise Unusual(f"{plan.name} in the target has gained triggers or foreign keys.")


def _evidence_after(books: Books, view: View, done: Round, changes: Changes) -> SourceEvidence:
    """The source can return to what the ledger's evidence shows, as when two names are swapped back.

    A log would name the way back too, but nothing does for rows that were found by other means.
    """
    compared = {done.accounts[n].plan.source.name for n, found in done.differences.items() if found}
    rewritten = {*compared, *changes.rewritten}
    if not rewritten:
        return books.evidence
    names = {account.plan.source.name for account in books.accounts}
    if books.selection.capture is Capture.LOG or names <= changes.compare.keys():
        return view.evidence
    # After a round by watermarks the target need not equal this view either.
    return books.evidence.overtaken_for(rewritten)
