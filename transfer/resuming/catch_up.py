"""Bring the ledger, and any rows that differ, up to the new view: all of it or none."""

from collections.abc import Sequence
from dataclasses import replace

from transfer.capture.confirm import confirm_repairs, unconfirmed
from transfer.capture.feed import settle
from transfer.compare.difference import Difference
from transfer.engines.contracts.target import DefinesTypes, Session
from transfer.errors import in_table
from transfer.ledger.ledger import Ledger
from transfer.ledger.rejects import Rejects
from transfer.ledger.state import LedgerState, TableState
from transfer.model.plan import Phase, TablePlan
from transfer.phases.finalize import drop_foreign_keys, retire
from transfer.phases.prepare import claim, create_tables
from transfer.planning.schema_changes import Alteration
from transfer.resuming.check import ResumePlan
from transfer.runtime.recorder import Context


def catch_up(
    context: Context, session: Session, ledger: Ledger, state: LedgerState, finding: ResumePlan
) -> list[Difference]:
    """Returns what was repaired."""
    added = finding.added
    tables = {table.plan.number: table for table in finding.tables}
    for run in added.earlier_runs:
        context.target.evict(run)
    if any(table.plan.fit.policy.set_aside for table in tables.values()):
        with ledger.fenced(state.epoch):
            Rejects(session, context.run).create()
    stale = [a for a in state.tables if _has_lost_parts(a.plan, tables.get(a.plan.number, a).plan)]
    writing = finding.suspects or state.loading or finding.reading
    if stale or finding.dropped or (writing and _foreign_keys_would_fire(session, state)):
        # Apart from the repair, whose readers would wait for the locks that this takes.
        with ledger.fenced(state.epoch):
            ledger.replan([_unfinished(table) for table in state.tables])
            drop_foreign_keys(session, [table.plan for table in state.tables])
            for table in (a for a in stale if session.inspect(a.plan.target.name)):
                retire(session, table.plan, tables[table.plan.number].plan)
        tables = {number: _unfinished(table) for number, table in tables.items()}
    _note_added_columns(ledger, state.epoch, finding.alterations)
    for alteration in finding.alterations:
        _alter(session, ledger, state, alteration)
    if finding.reading and state.begun:
        context.enter(Phase.CATCH_UP)
    elif finding.suspects:
        context.enter("repair")
    suspected = tuple(suspect.table for suspect in finding.suspects)
    create_tables(context, session, ledger, replace(state, tables=suspected))

    snapshot, reading = context.snapshot, finding.reading
    done = context.round(state, session, tables.values())
    with ledger.fenced(state.epoch):
        done.repair(finding.suspects)
        if snapshot and reading:
            done.apply(snapshot, reading.changes)
        changed = []
        for before in (a for a in state.tables if a.plan.number not in finding.dropped):
            after = done.tables.get(before.plan.number, before)
            after = after if _stays_finished(before.plan, after.plan) else _unfinished(after)
            changed += [after] * (after != before)
        ledger.replan(changed)
        if finding.dropped:
            _forget(context, session, ledger, state, finding.dropped)
        if added.tables:
            ledger.lock()
            ledger.forget(added.earlier_runs)
            ledger.set_selection(context.selection)
            claim(context, session, ledger, added)
        evidence = snapshot.evidence if snapshot else state.evidence
        if snapshot or done.receipts:
            ledger.set_evidence(unconfirmed(evidence, done))
        watermark = reading and ledger.advance(state.watermark, reading.reached.position)
    if snapshot and reading and watermark:
        repaired = sum(found.missing + found.different for found in done.differences.values())
        settle(context, snapshot, reading, done, watermark.round, repaired)
    for number, found in done.differences.items():
        if found and context.journal:
            context.journal.add_repair(number, found.missing, found.extra, found.different)
    confirm_repairs(context, ledger, state.epoch, done, evidence)
    return list(done.differences.values())


def _note_added_columns(ledger: Ledger, epoch: int, alterations: Sequence[Alteration]) -> None:
    """Before they are added, so that one which the source has lost by the next attempt can be dropped."""
    added = {each.table.plan.number: each.added for each in alterations if each.added}
    if not (added and (state := ledger.state())):
        return
    with ledger.fenced(epoch):
        ledger.replan(
            [
                replace(a, plan=replace(a.plan, adding=(*a.plan.adding, *added[a.plan.number])))
                for a in state.tables
                if a.plan.number in added
            ]
        )


def _alter(session: Session, ledger: Ledger, state: LedgerState, alteration: Alteration) -> None:
    """The ledger hears of it only with the rows. Until then it is worked out again after a crash."""
    plan = alteration.table.plan
    with in_table(plan.name), ledger.fenced(state.epoch):
        if isinstance(session, DefinesTypes):
            session.redefine(alteration.typed)
        for statement in alteration.statements:
            session.execute(statement)
    session.inspect(plan.target.name)


def _forget(
    context: Context, session: Session, ledger: Ledger, state: LedgerState, numbers: list[int]
) -> None:
    ledger.drop_tables(numbers)
    ledger.set_selection(context.selection)
    for table in state.tables:
        if table.plan.number in numbers and table.bad_values.rejected:
            Rejects(session, context.run).replace(table.plan.name, [])


def _foreign_keys_would_fire(session: Session, state: LedgerState) -> bool:
    linked = (a.plan.target for a in state.tables if a.plan.target.structure.foreign_keys)
    return any(
        (present := session.inspect(table.name)) and present.foreign_keys for table in linked
    )


def _has_lost_parts(before: TablePlan, after: TablePlan) -> bool:
    """Its source has lost or changed a part, or it was dropped, with the keys that led to it."""
    then, now = before.target.structure, after.target.structure
    parts = [{*s.indexes, *s.foreign_keys, *s.checks, *s.defaults} for s in (then, now)]
    return bool(parts[0] - parts[1]) or (before.finished and not after.finished)


def _stays_finished(before: TablePlan, after: TablePlan) -> bool:
    """If not it is finalized again: its source has gained a part, or one may now be accepted."""
    return (
        before.target.structure.definition == after.target.structure.definition
        and not before.declined
    )


def _unfinished(table: TableState) -> TableState:
    return replace(table, plan=replace(table.plan, finished=False))
