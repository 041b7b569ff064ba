"""Where a job stands: the totals of its whole run."""

from collections import Counter
from datetime import datetime
from difflib import get_close_matches
from typing import Any

from trackingdb.history import History, read_history
from trackingdb.schema import LIVE, State
from trackingdb.store import RunRecord, Store, now
from transfer.errors import BadUsage
from transfer.model.plan import Phase
from transfer.reports.feed import feed_report
from transfer.reports.words import Report, stamp


def find_run(store: Store, job: str) -> RunRecord:
    if record := store.latest_run(job):
        return record
    guesses = get_close_matches(job, store.job_names(), 1)
    hint = f'Did you mean "{guesses[0]}"?' if guesses else "To see the jobs:  transfer list"
    raise BadUsage(f'There is no job named "{job}".', hint)


def look_up(store: Store, job: str) -> tuple[RunRecord, History]:
    if find_run(store, job).state in LIVE:
        store.is_held(job)  # which marks it crashed if its runner has died
    record = find_run(store, job)
    return record, read_history(store, record.id)


def has_loaded(store: Store, record: RunRecord) -> bool:
    if record.phase != Phase.CATCH_UP:
        return record.phase in (Phase.FINALIZE, Phase.VERIFY)
    history = read_history(store, record.id)
    return sum(t["chunks"] for t in history.tables) == totals(history.loads)["chunks"].total()


def status(store: Store, job: str) -> Report:
    record, history = look_up(store, job)
    loaded = totals(history.loads)
    tables = [
        {
            "name": table["name"],
            "rows": loaded["rows"][table["number"]] + table["repaired_rows"],
            "estimated_rows": table["estimated_rows"],
            "bytes": loaded["bytes"][table["number"]],
            "chunks": table["chunks"],
            "chunks_done": loaded["chunks"][table["number"]],
            **{key: table[key] for key in ("rejected", "replaced", "notes", "left_behind")},
        }
        for table in history.tables
    ]
    return {
        **heading(record),
        **{key: sum(table[key] for table in tables) for key in ("rows", "rejected", "replaced")},
        "left_behind": record.left_behind,
        "attempt": attempt_report(history, history.attempts[-1])
        if history.attempts
        else NO_ATTEMPT,
        "feed": feed_report(store, record),
        "tables": tables,
        "phases": phase_times(history, history.attempts),
    }


NO_ATTEMPT: Report = {"number": 0, "rows": 0, "seconds": 0, "error": None}


def heading(record: RunRecord) -> Report:
    return {
        "name": record.job,
        "state": record.state,
        "phase": record.phase,
        "from": record.source,
        "to": record.target,
        "locking": record.definition["settings"].get("locking", "snapshot"),
        "run": record.number,
        "started_at": stamp(record.started_at),
    }


def totals(loads: list[dict[str, Any]]) -> dict[str, Counter[int]]:
    """Each measure, by table number."""
    sums: dict[str, Counter[int]] = {name: Counter() for name in ("rows", "bytes", "chunks")}
    for load in loads:
        for name, counter in sums.items():
            counter[load["table_number"]] += int(load[name])
    return sums


def written_by(history: History, attempt: dict[str, Any]) -> dict[str, Counter[int]]:
    sums = totals([load for load in history.loads if load["epoch"] == attempt["epoch"]])
    for repair in history.repairs:
        if repair["attempt"] == attempt["id"]:
            sums["rows"][repair["table_number"]] += repair["missing"] + repair["different"]
    return sums


def attempt_report(history: History, attempt: dict[str, Any]) -> Report:
    written = written_by(history, attempt)
    return {
        **{key: attempt[key] for key in ("number", "command", "state", "runner", "error")},
        "rows": written["rows"].total() + attempt["captured_rows"],
        "bytes": written["bytes"].total(),
        "started_at": stamp(attempt["started_at"]),
        "seconds": _seconds(attempt["started_at"], _end_of(history, attempt)),
        "source_transaction": attempt["source_transaction"],
    }


def phase_times(history: History, attempts: list[dict[str, Any]]) -> list[Report]:
    ends = {attempt["id"]: _end_of(history, attempt) for attempt in attempts}
    seconds: dict[str, float] = {}
    for phase in history.phases:
        if phase["attempt"] in ends:
            took = _seconds(phase["started_at"], phase["ended_at"] or ends[phase["attempt"]])
            seconds[phase["name"]] = round(seconds.get(phase["name"], 0) + took, 3)
    return [{"name": name, "seconds": took} for name, took in seconds.items()]


def _end_of(history: History, attempt: dict[str, Any]) -> datetime:
    """A crashed attempt ended, as far as anyone knows, with the last thing that it recorded."""
    if attempt["ended_at"] or attempt["state"] == State.RUNNING:
        ended: datetime = attempt["ended_at"] or now()
        return ended
    later = [a["started_at"] for a in history.attempts if a["number"] > attempt["number"]]
    signs: list[datetime] = [attempt["started_at"]]
    signs += [phase["started_at"] for phase in history.phases if phase["attempt"] == attempt["id"]]
    signs += [load["last_at"] for load in history.loads if load["epoch"] == attempt["epoch"]]
    return max(at for at in signs if not later or at <= later[0])


def _seconds(start: datetime, end: datetime) -> float:
    return round(max((end - start).total_seconds(), 0), 3)
