"""What the latest attempt did, beside the attempts before it and the whole run."""

from trackingdb.history import read_events, read_history
from trackingdb.states import AT_REST
from trackingdb.store import RunRecord, Store
from transfer.reports.common import Report, stamp
from transfer.reports.feed import feed_report, round_report
from transfer.reports.measures import by_phase, by_table, rate
from transfer.reports.run_details import Attempt, Course
from transfer.reports.status import NO_ATTEMPT, heading, run_times, totals
from transfer.reports.verification import verification
from transfer.reports.waiting import waiting_report


def stats(store: Store, course: Course) -> Report:
    record, tables = course.record, course.history.tables
    attempts = [_attempt(attempt) for attempt in course.attempts]
    latest, total = attempts[-1] if attempts else NO_ATTEMPT, _total(course)
    earlier = [run for run in store.all_runs(record.job) if run.number < record.number]
    return {
        **heading(record),
        **waiting_report(store, record),
        "rows": latest["rows"],
        "attempt": latest,
        "tables": by_table(course.attempts[-1:], tables),
        "phases": by_phase(course.attempts[-1:]),
        "attempts": attempts,
        "total": total,
        "runs": [*(_earlier(store, run) for run in earlier), _run(record, total)],
        "feed": feed_report(store, record),
        "rounds": [round_report(row) for row in course.rounds],
        "verification": verification(store, course),
        "refusals": _refusals(store, record.job),
        "left_behind": record.left_behind,
    }


def _attempt(attempt: Attempt) -> Report:
    report, own = attempt.report, attempt.history
    numbers = {row["table_number"] for row in (*own.loads, *own.repairs)}
    return report | {
        "rows_per_second": rate(report["rows"], report["working_seconds"]),
        "tables": by_table([attempt], [t for t in own.tables if t["number"] in numbers]),
        "phases": by_phase([attempt]),
    }


def _total(course: Course) -> Report:
    record, history, each = course.record, course.history, [a.report for a in course.attempts]
    loaded = totals(history.loads)
    tables = [
        measured
        | {
            "rows_in_target": loaded["rows"][table["number"]] + table["repaired_rows"],
            # A run that was taken up from its ledger has chunks that are no attempt's.
            "chunks": loaded["chunks"][table["number"]],
            "chunks_planned": table["chunks"],
            "types": [dict(zip(("column", "from", "to"), t, strict=True)) for t in table["types"]],
            **{key: table[key] for key in ("rejected", "replaced", "notes", "left_behind")},
        }
        for table, measured in zip(
            history.tables, by_table(course.attempts, history.tables), strict=True
        )
    ]
    sums = {
        key: round(sum(attempt[key] for attempt in each), 3)
        for key in ("rows", "bytes", "seconds", "working_seconds", "paused_seconds")
    }
    return {
        "started_at": each[0]["started_at"] if each else stamp(record.started_at),
        "ended_at": each[-1]["ended_at"] if each and record.state in AT_REST else None,
        **sums,
        "rows_per_second": rate(sums["rows"], sums["working_seconds"]),
        **{
            key: sum(table[key] for table in tables)
            for key in ("rows_in_target", "rejected", "replaced")
        },
        "tables": tables,
        "phases": by_phase(course.attempts),
    }


def _earlier(store: Store, record: RunRecord) -> Report:
    history = read_history(store, record.id)
    rows = totals(history.loads)["rows"].total()
    rows += sum(repair["missing"] + repair["different"] for repair in history.repairs)
    rows += sum(attempt["captured_rows"] for attempt in history.attempts)
    return _run(record, run_times(record, history) | {"rows": rows})


def _run(record: RunRecord, total: Report) -> Report:
    keys = ("started_at", "ended_at", "working_seconds", "paused_seconds", "rows")
    return {"number": record.number, "state": record.state, **{key: total[key] for key in keys}}


def _refusals(store: Store, job: str) -> list[Report]:
    keys = ("code", "table", "summary", "evidence")
    return [
        {
            "at": stamp(event["at"]),
            "reasons": [{key: each[key] for key in keys} for each in event["detail"]["reasons"]],
        }
        for event in read_events(store, job, "refused")
    ]
