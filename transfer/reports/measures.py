"""Rows, bytes, time and rate, by table and by phase."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from trackingdb.database import Rows
from transfer.model.plan import Phase
from transfer.reports.common import Report, grouped
from transfer.reports.run_details import Attempt
from transfer.reports.status import phase_times, written_by


def rate(amount: int, seconds: float) -> float | None:
    return round(amount / seconds, 1) if amount and seconds else None


def by_table(attempts: Sequence[Attempt], tables: Rows) -> list[Report]:
    sums = {name: Counter[int]() for name in ("rows", "bytes", "chunks")}
    for attempt in attempts:
        for name, written in written_by(attempt.history, attempt.row).items():
            sums[name].update(written)
    timed = grouped([chunk for each in attempts for chunk in each.timed_chunks], "table_number")
    found = []
    for table in tables:
        chunks = timed[table["number"]]
        seconds = _in_flight(chunks)
        found.append(
            {
                "name": table["name"],
                **{name: counter[table["number"]] for name, counter in sums.items()},
                "seconds": round(seconds, 3),
                "rows_per_second": rate(sum(chunk["rows"] for chunk in chunks), seconds),
            }
        )
    return found


def _in_flight(chunks: Rows) -> float:
    """The time in which any chunk was being copied. A sum would count parallel workers twice."""
    seconds, covered_from = 0.0, datetime.max
    for chunk in reversed(chunks):
        start = chunk["recorded_at"] - timedelta(seconds=chunk["seconds"])
        if start < covered_from:
            seconds += (min(chunk["recorded_at"], covered_from) - start).total_seconds()
            covered_from = start
    return seconds


def by_phase(attempts: Sequence[Attempt]) -> list[Report]:
    seconds, rows, size = defaultdict[str, float](float), Counter[str](), Counter[str]()
    for attempt in attempts:
        own = attempt.history
        times = {phase["name"]: phase["seconds"] for phase in phase_times(own, [attempt.row])}
        for name, took in times.items():
            seconds[name] += took
        loaded = sum(int(load["rows"]) for load in own.loads)
        rows[Phase.LOAD] += loaded
        size[Phase.LOAD] += attempt.report["bytes"]
        # With a feed, a repair is part of a round.
        rows["repair" if "repair" in times else Phase.CATCH_UP] += attempt.report["rows"] - loaded
    return [
        {
            "name": name,
            "seconds": round(took, 3),
            "rows": rows[name],
            "bytes": size[name],
            "rows_per_second": rate(rows[name], took),
        }
        for name, took in seconds.items()
    ]
