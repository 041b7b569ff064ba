"""What has been checked: the run's own counts, and the latest comparison of every row."""

from datetime import datetime

from trackingdb.history import Rows, read_events
from trackingdb.states import State
from trackingdb.store import Store
from transfer.model.plan import Phase
from transfer.reports.common import Report, stamp
from transfer.reports.run_details import Course
from transfer.safety.reasons import Code

KINDS = ("missing", "extra", "different")


def verification(store: Store, course: Course) -> Report:
    repaired = {kind: sum(each[kind] for each in course.history.repairs) for kind in KINDS}
    return {
        "counts": _counts(course),
        "comparison": _comparison(store, course),
        "repaired": repaired,
    }


def _counts(course: Course) -> Report | None:
    """From the latest verify phase that came to a result."""
    for attempt in reversed(course.attempts):
        phases, row = attempt.history.phases, attempt.row
        for phase in (each for each in reversed(phases) if each["name"] == Phase.VERIFY):
            at = stamp(phase["ended_at"] or attempt.end)
            if phase is not phases[-1] or row["state"] == State.COMPLETED:
                return {"passed": True, "at": at}
            if Code.TARGET_CHANGED in (row["error"] or ""):
                return {"passed": False, "at": at}
    return None


def _comparison(store: Store, course: Course) -> Report | None:
    found: list[tuple[datetime, str, Rows]] = []
    events = read_events(store, course.record.job, "verified")
    for event in [each for each in events if each["detail"]["run"] == course.record.id][-1:]:
        cutting = any(
            a.asked == "cutover" and a.start <= event["at"] <= a.end for a in course.attempts
        )
        found.append((event["at"], "cutover" if cutting else "verify", event["detail"]["tables"]))
    # `verify --repair` leaves no event: it is an attempt, and its repairs are what it found.
    names = {table["number"]: table["name"] for table in course.history.tables}
    for attempt in course.attempts:
        if attempt.asked == "verify" and attempt.row["state"] == State.COMPLETED:
            repairs = [
                {"name": names.get(each["table_number"], "a dropped table"), **each}
                for each in attempt.history.repairs
            ]
            found.append((attempt.end, "verify --repair", repairs))
    if not found:
        return None
    at, by, tables = max(found, key=lambda each: each[0])
    differing = [
        {key: table[key] for key in ("name", *KINDS)}
        for table in tables
        if any(table[kind] for kind in KINDS)
    ]
    result = "repaired" if by == "verify --repair" else "different"
    return {
        "at": stamp(at),
        "by": by,
        "result": result if differing else "equal",
        "tables": differing,
        "changed_since": _changed_since(course, at),
    }


def _changed_since(course: Course, at: datetime) -> bool:
    later = [attempt for attempt in course.attempts if attempt.start > at]
    return any(attempt.report["rows"] or attempt.history.repairs for attempt in later) or any(
        each["as_of"] > at and (each["written"] or each["deleted"]) for each in course.rounds
    )
