"""The resume decision, as a table from evidence to the plan of action."""

from dataclasses import replace

import pytest

from transfer.engines.contracts.target import WriteResult
from transfer.ledger.state import ChunkRecord, FeedState, LedgerState, TableState
from transfer.model.mapping import Policy
from transfer.model.plan import (
    BadValueCounts,
    Capture,
    ColumnPlan,
    DataFile,
    Locking,
    Phase,
    RowTotals,
    Selection,
    TablePlan,
)
from transfer.model.tables import Size, Split, Table, TableName
from transfer.resuming.decide import Evidence, decide
from transfer.runtime.request import Mode
from transfer.safety.evidence import SourceEvidence, TableEvidence, TargetState
from transfer.safety.reasons import schema_changed

NAME, SHAPE = TableName("dbo", "orders"), ("id int",)
SEEN = TableEvidence(NAME, SHAPE, ("id",), updated="14:05")
THEN = SourceEvidence("snapshot 1", "server", (SEEN,), position=100)


def evidence(*facts):
    """A job with no feed that stopped after one of its two chunks, changed by the named facts."""
    facts = set(facts)

    def has(fact):
        unused.discard(fact)
        return fact in facts

    unused = set(facts)
    capture = Capture.LOG if has("feed") else None
    locking = Locking.NO_LOCK if has("no-lock") else Locking.SNAPSHOT
    selection = Selection((), (), locking, staged=has("staged"), capture=capture)

    table = Table(NAME, (), ("id",))
    fit = ColumnPlan(table, (), (), (), table, SHAPE, Policy(), raw=False)
    split = Split(() if has("physical chunks") else ("id",), (("5",),))
    files = (DataFile("0", 5, ""),) * 2 if has("staged") and not has("extracting") else ()
    plan = TablePlan(0, table, fit, split, Size(10, 10), created=True, files=files)
    done = 2 if has("loaded") else 0 if has("preparing") or has("extracting") else 1
    written = WriteResult(RowTotals(5, 9), 0, None)
    chunks = tuple(ChunkRecord(0, number, 1, written, BadValueCounts()) for number in range(done))
    copied = TableState(plan, chunks, RowTotals(), BadValueCounts())
    phase = (
        Phase.PREPARE if has("preparing") else Phase.EXTRACT if has("extracting") else Phase.LOAD
    )
    then = THEN.overtaken_for([NAME]) if has("unconfirmed repair") else THEN
    feed = FeedState(1, "position", released=has("cut over")) if capture else None
    state = LedgerState("run", "job", 1, "runner", phase, selection, then, (copied,), feed)

    target = TargetState(NAME, SHAPE, copied.totals, rules="trigger t" if has("trigger") else None)
    if has("target written"):
        target = replace(target, totals=target.totals + RowTotals(checksum=1))
    if has("target missing"):
        target = replace(target, shape=None, totals=RowTotals())
    if has("target unfit"):
        target = replace(target, unfit="it is a view")

    seen = replace(SEEN, updated="15:40") if has("source written") else SEEN
    altered = {}
    if has("new column") or has("column added") or has("column dropped"):
        seen = replace(seen, shape=("id int", "note text"))
    if has("column added"):
        altered[NAME] = None
    if has("column dropped"):
        altered[NAME] = schema_changed("orders", "changed", "a column was dropped")
    identity, position = (
        "other" if has("other source") else "server",
        99 if has("restored") else 101,
    )
    found = Evidence(
        state,
        replace(selection, tables=("others",)) if has("job edited") else selection,
        (target,),
        None if has("no source") else SourceEvidence("snapshot 2", identity, (seen,), position),
        altered,
        ("a file is missing",) if has("file missing") else (),
        is_retry=has("retry"),
        new_feed=has("new feed"),
    )
    assert not unused
    return found


def in_words(plan):
    if plan.refusals:
        assert plan.actions is None
        return "refuse " + " ".join(reason.code for reason in plan.refusals)
    if plan.actions is None:
        return "go on"
    return f"{plan.actions[0].name}, then {'repair' if plan.repair else 'refuse'} differences"


PROVE_OR_REFUSE, PROVE = "PROVE, then refuse differences", "PROVE, then repair differences"
COMPARE, FEED = "COMPARE, then repair differences", "APPLY_FEED, then repair differences"
RESUME, REPAIR, SYNC, REPAIR_ALL = Mode.RESUME, Mode.REPAIR, Mode.SYNC, Mode.REPAIR_ALL

TABLE = [
    # With no feed, only a repair may change rows that were already copied.
    (RESUME, "", PROVE_OR_REFUSE),
    (REPAIR, "", PROVE),
    (REPAIR_ALL, "", COMPARE),
    (RESUME, "source written", "refuse source-changed"),
    (REPAIR, "source written", PROVE),
    (RESUME, "target written", "refuse target-changed"),
    (REPAIR, "target written", COMPARE),
    (RESUME, "target missing", "refuse target-changed"),
    (REPAIR, "target missing", COMPARE),
    (RESUME, "preparing, target missing", PROVE_OR_REFUSE),
    (RESUME, "unconfirmed repair", "COMPARE, then refuse differences"),
    # No repair gets past these.
    (REPAIR, "target unfit", "refuse target-changed"),
    (REPAIR, "other source", "refuse source-replaced"),
    (REPAIR, "restored", "refuse source-replaced"),
    (REPAIR, "new column", "refuse schema-changed"),
    (REPAIR, "job edited", "refuse job-changed"),
    (REPAIR, "no-lock", "refuse no-lock"),
    (REPAIR, "trigger", "refuse target-has-rules"),
    (REPAIR, "trigger, target written", "refuse target-has-rules target-changed"),
    # Once everything is loaded, the source is needed only to change rows.
    (RESUME, "loaded, no source", "go on"),
    (REPAIR, "loaded, no source", "go on"),
    (RESUME, "loaded, no source, trigger, no-lock", "go on"),
    (RESUME, "loaded, no source, target written", "refuse target-changed"),
    (REPAIR, "loaded, target written", COMPARE),
    (SYNC, "loaded, source written", PROVE),
    (SYNC, "loaded, trigger", "refuse target-has-rules"),
    # A feed makes a plain resume safe, whatever was written to the source.
    (RESUME, "feed, source written", FEED),
    (RESUME, "feed, loaded", FEED),
    (RESUME, "feed, physical chunks", PROVE),
    (RESUME, "feed, physical chunks, loaded", FEED),
    (RESUME, "feed, new feed", PROVE),
    (RESUME, "feed, unconfirmed repair", COMPARE),
    (RESUME, "feed, target written", "refuse target-changed"),
    (SYNC, "feed, target written", COMPARE),
    (REPAIR_ALL, "feed", COMPARE),
    (RESUME, "feed, column added", COMPARE),
    (SYNC, "feed, column dropped", "refuse schema-changed"),
    (SYNC, "feed, column dropped, other source", "refuse source-replaced"),
    (REPAIR_ALL, "feed, cut over", "refuse cut-over"),
    # A staged job reads its files, and not the source.
    (RESUME, "staged, no source", PROVE_OR_REFUSE),
    (RESUME, "staged, no source, no-lock", PROVE_OR_REFUSE),
    (RESUME, "staged, no source, feed", PROVE_OR_REFUSE),
    (REPAIR, "staged, no source, file missing", "refuse staging-gone"),
    (REPAIR, "staged, extracting, no source, target missing", "refuse wrong-phase"),
    (RESUME, "staged, extracting, retry, target missing", PROVE_OR_REFUSE),
]


@pytest.mark.parametrize(("mode", "facts", "expected"), TABLE)
def test_the_evidence_decides_the_plan(mode, facts, expected):
    assert in_words(decide(mode, evidence(*filter(None, facts.split(", "))))) == expected


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        (["feed", "column added"], "its columns changed"),
        (["target written"], "it was changed in the target"),
        (["feed", "new feed"], "its feed was created again"),
        (["source written"], None),
    ],
)
def test_the_plan_says_why_a_table_is_compared(facts, cause):
    assert decide(SYNC, evidence(*facts)).causes.get(0) == cause
