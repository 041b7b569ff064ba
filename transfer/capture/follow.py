"""Rounds, until stopped. Each is as light as it can be; anything unusual goes to a whole attempt."""

from dataclasses import replace
from time import monotonic

from trackingdb.database import now
from trackingdb.logs import Level
from trackingdb.states import State
from transfer.capture import feed
from transfer.capture.apply import Round
from transfer.capture.confirm import confirm_repairs, unconfirmed
from transfer.compare.difference import Difference
from transfer.engines.changes import Changes
from transfer.engines.contracts.source import Snapshot
from transfer.engines.contracts.target import Session
from transfer.errors import Failed, LoginFailed
from transfer.failpoints import failpoint
from transfer.ledger.state import LedgerState
from transfer.model.plan import Capture, Phase
from transfer.model.tables import TableName
from transfer.resuming.check import chooser, proved, suspect
from transfer.run.attempt import attempt
from transfer.run.workflows import whole_course
from transfer.runtime.recorder import Context
from transfer.runtime.request import Mode, Request
from transfer.safety.evidence import SourceEvidence

# A position that moved with no change to the tables is stored only this often. Until it is
# stored it cannot be acknowledged, and the source keeps its log.
_IDLE_SECONDS = 5
_BEAT_SECONDS = 0.5


class SchemaChanged(Exception):
    """The source's tables, or the target's, are not as the ledger knows them."""


def follow(context: Context, order: Request, reached: Phase) -> list[Difference]:
    whole_course(context, order, reached)
    settings, again = context.job.settings, Request(order.command, Mode.SYNC)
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
        except (SchemaChanged, Failed) as error:
            # Such as an index that the source has dropped. If it fails again, that is the end.
            why = error.public if isinstance(error, Failed) else str(error)
            context.log(Level.BASIC, f"checking every table. {why}")
            context.release_snapshot()
            context.close_feed()
            # At once, since the source may refuse updates of a table until it leaves the feed.
            context.prepare_feed(chooser(rounds.state), new_feed=False, needed=True)
        attempt(context, again, Phase.CATCH_UP)


class Rounds:
    def __init__(self, context: Context) -> None:
        assert context.state and context.state.watermark
        self._context, self.state = context, context.state
        self._position = context.state.watermark.position
        self._stored_at = self._beat_at = monotonic()
        self.unprepared, self.comparing = False, 0.0

    def run(self) -> bool:
        """Returns whether the source had changed."""
        context, as_of, moved = self._context, now(), False
        assert self.state.watermark
        self.comparing = 0
        unstored = self._position != self.state.watermark.position
        due = monotonic() - self._stored_at > _IDLE_SECONDS
        if (unstored and due) or context.feed.has_changes():
            try:
                moved = self._round(context.open_snapshot(chooser(self.state), None), due)
            finally:
                context.release_snapshot()
        context.control.as_of = as_of
        if context.journal and monotonic() - self._beat_at >= _BEAT_SECONDS:
            self._beat_at = monotonic()
            context.journal.in_step(as_of)
        return moved

    def _round(self, snapshot: Snapshot, due: bool) -> bool:
        context, state = self._context, self.state
        assert state.watermark
        if snapshot.evidence.outline != state.evidence.outline:
            raise SchemaChanged("The source's tables have changed.")
        reading = feed.read(context, snapshot, (a.plan for a in state.tables), self._position)
        changes, self._position = reading.changes, reading.reached.position
        self.unprepared = changes.unprepared
        if not (changes.tables or (due and self._position != state.watermark.position)):
            return False
        with context.session(write=True) as (session, ledger):
            _require_no_rules(session, state, changes.tables)
            began = monotonic()
            suspects = [
                suspect(context, snapshot, table)
                for table in state.tables
                if table.plan.source.name in changes.compare
                and not proved(context, snapshot, session, state, table)
            ]
            done = context.round(None, session, state.tables)
            with ledger.fenced(state.epoch, lambda: failpoint("before-commit")):
                done.repair(suspects)
                self.comparing = monotonic() - began
                done.apply(snapshot, changes)
                for before in state.tables:
                    if (after := done.tables[before.plan.number]) is not before:
                        ledger.adjust(after)
                evidence = _evidence_after(state, snapshot, done, changes)
                if (stored := unconfirmed(evidence, done)) != state.evidence:
                    ledger.set_evidence(stored)
                watermark = ledger.advance(state.watermark, self._position)
            confirm_repairs(context, ledger, state.epoch, done, evidence)
        feed.settle(context, snapshot, reading, done, watermark.round)
        tables = tuple(done.tables.values())
        self.state = replace(state, tables=tables, evidence=evidence, watermark=watermark)
        context.show(self.state)
        self._stored_at = monotonic()
        return bool(changes.transactions or done.written or done.deleted)


def _require_no_rules(session: Session, state: LedgerState, changed: set[TableName]) -> None:
    """A round deletes rows to replace them, so a cascade or trigger made meanwhile must not fire."""
    for plan in (a.plan for a in state.tables if a.plan.source.name in changed):
        present = session.inspect(plan.target.name)
        if present and (present.rules or present.foreign_keys):
            raise SchemaChanged(f"{plan.name} in the target has gained triggers or foreign keys.")


def _evidence_after(
    state: LedgerState, snapshot: Snapshot, done: Round, changes: Changes
) -> SourceEvidence:
    """The source can return to what the ledger's evidence shows, as when two names are swapped back.

    A log would name the way back too, but nothing does for rows that were found by other means.
    """
    compared = {done.tables[n].plan.source.name for n, found in done.differences.items() if found}
    rewritten = {*compared, *changes.rewritten}
    if not rewritten:
        return state.evidence
    names = {table.plan.source.name for table in state.tables}
    if state.selection.capture is Capture.LOG or names <= changes.compare.keys():
        return snapshot.evidence
    # After a round by watermarks the target need not equal this view either.
    return state.evidence.overtaken_for(rewritten)
