"""`transfer plan`: all that `start` would do, and all that would stop it. It writes nothing."""

from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trackingdb.store import Store
from transfer.engines.contracts.target import Session
from transfer.errors import TransferError
from transfer.job.definition import Job
from transfer.job.patterns import select_strictly
from transfer.model.plan import Locking, Selection, TablePlan
from transfer.phases.finalize import steps_for
from transfer.planning import notes as remarks
from transfer.planning.new_objects import skip_notes
from transfer.planning.plan import Plan, recall_last_run
from transfer.run.attempt import plan_all
from transfer.run.cluster.coordinator import check_cluster
from transfer.run.scripts import Scripts
from transfer.runtime.control import Control
from transfer.runtime.recorder import Context

_LOCKS = {
    Locking.SNAPSHOT: "A snapshot is held while rows are read. DDL on the tables waits; writers go on.",
    Locking.UPDATE_LOCK: "Writers to the tables wait for as long as rows are read. Readers go on.",
    Locking.NO_LOCK: "Nothing is locked, so the target may match no single moment of the source.",
}


def preview(
    store: Store, job: Job, control: Control, clear: bool, ddl: bool
) -> tuple[dict[str, Any], Plan]:
    """The report, and the plan with its `reasons` and `problems`."""
    result, control.phase = Plan(), "plan"
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="transfer-plan-")))
        context = Context.of(job, "", store, scratch, control)
        source, target = context.source, context.target
        stack.callback(context.release_snapshot)
        stack.callback(context.close_feed)
        selection, session = context.selection, None
        try:
            session = stack.enter_context(closing(target.connect("", write=False)))
        except TransferError as error:
            result.problems.append(error)
        try:
            # Only looking is no reason to hold writers off.
            locking = (
                Locking.NO_LOCK if selection.locking is Locking.UPDATE_LOCK else selection.locking
            )
            if session:
                recall_last_run(context, session)
            choose = context.newcomers.among(lambda names: select_strictly(names, selection))
            snapshot = context.snapshot = source.open_snapshot(choose, locking)
            if session:
                context.open_snapshot(list, session)
                result = plan_all(context, snapshot, session, clear)
        except TransferError as error:
            result.problems.append(error)
        try:
            Scripts(context).check()
        except TransferError as error:
            result.problems.append(error)
        try:
            check_cluster(context, reach=bool(session and context.snapshot))
        except TransferError as error:
            result.problems.append(error)
        tables = [
            _table(context, session, table, ddl) | {"rounds": result.costs.get(table.name)}
            for table in result.tables
            if session
        ]
        report = {
            "name": job.name,
            "from": str(job.source),
            "to": str(job.target),
            "ok": not (result.reasons or result.problems),
            "locks": source.locks.get(selection.locking, _LOCKS[selection.locking]),
            "resume": _resume(selection),
            "capture": selection.capture,
            "tables": tables,
            "warnings": result.warnings,
            "left_behind": [
                *context.newcomers.left_behind,
                *(context.snapshot.evidence.left_behind if context.snapshot else ()),
            ],
        }
    return report, result


def _table(context: Context, session: Session, table: TablePlan, ddl: bool) -> dict[str, Any]:
    exists = session.inspect(table.target.name) is not None
    report = {
        "name": table.name,
        "target": str(table.target.name),
        "exists": exists,
        "estimated_rows": table.size.rows,
        "estimated_bytes": table.size.bytes,
        "chunks": table.split.chunks,
        "filtered": bool(table.fit.shaped.where),
        "types": [
            dict(zip(("column", "from", "to"), each, strict=True))
            for each in remarks.retyped(table)
        ],
        "computed": [
            {"column": column.name, "action": "replaces" if column.name in table.masked else "adds"}
            for column in table.fit.shaped.columns
            if column.expression
        ],
        "notes": remarks.renamed(table, context.job.settings.names_asked_for) + skip_notes(table),
        "left_behind": list(table.target.structure.left_behind),
    }
    if ddl:
        steps = sorted(steps_for(session, table, False, False), key=lambda step: step.stage)
        create = [] if exists else session.dialect.definition(table.target)
        report["ddl"] = [
            *create,
            *(statement for step in steps for statement in step.spelled("<next value>")),
        ]
    return report


def _resume(selection: Selection) -> str:
    if selection.staged:
        return "Not during extract. From load on, whatever the source does."
    if selection.capture:
        return "At any point, whatever has been written to the source meanwhile."
    if selection.locking is Locking.NO_LOCK:
        return "Not during load: rows read with no-lock cannot be proved."
    return "At any point, if the rows already copied are unchanged; otherwise with --repair."
