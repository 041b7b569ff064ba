"""The geometry of the throughput chart and the phase timeline. The template draws it."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from math import floor, log10

from transfer.reports.common import Report, stamp
from transfer.reports.formatting import span
from transfer.reports.run_details import Course
from transfer.reports.timeline import LEFT, RIGHT, Stretch, lay_out

_HEIGHT, _BIN_WIDTH, _LABEL_WIDTH = 130, 5, 100
Work = tuple[datetime, datetime, int]
"""From when, until when, and how many rows."""


def chart(course: Course) -> Report:
    stretches = lay_out(course.attempts)
    # Each has a scale of its own, since a load is often a thousand times as fast as a feed.
    panels = {
        "Rows loaded a second": [_rates(s, list(_loads(s))) for s in stretches],
        "Rows changed a second": [_rates(s, list(_changes(s, course))) for s in stretches],
    }
    return {
        "left": LEFT,
        "right": RIGHT,
        "height": _HEIGHT,
        "stretches": stretches,
        "panels": [
            _panel(title, stretches, rates)
            for title, rates in panels.items()
            if any(map(any, rates))
        ],
        "marks": list(_marks(stretches)),
        "labels": list(_labels(stretches)),
        "lanes": _lanes(stretches),
    }


def _loads(stretch: Stretch) -> Iterator[Work]:
    previous = datetime.max
    for chunk in stretch.attempt.chunks:
        end = chunk["recorded_at"]
        if stretch.start < end <= stretch.end + timedelta(milliseconds=1):
            # Under a rate limit a chunk is a short burst; the wait before it belongs to it.
            yield min(end - timedelta(seconds=chunk["seconds"]), previous), end, chunk["rows"]
            previous = end


def _changes(stretch: Stretch, course: Course) -> Iterator[Work]:
    for each in course.rounds:
        end = each["as_of"] + timedelta(seconds=each["seconds"])
        if stretch.start <= each["as_of"] < stretch.end:
            # An update is both a delete and a write.
            yield each["as_of"], end, max(each["written"], each["deleted"])
    own = stretch.attempt.history
    phase = next((phase for phase in own.phases if phase["name"] == "repair"), None)
    # The few rows repaired on the way to a load are not worth a panel; a sync's are all it has.
    if phase and not own.loads:
        rows = sum(each["missing"] + each["extra"] + each["different"] for each in own.repairs)
        if stretch.start <= phase["started_at"] < stretch.end:
            yield phase["started_at"], phase["ended_at"] or stretch.end, rows


def _rates(stretch: Stretch, work: list[Work]) -> list[float]:
    """Each piece of work is spread over the bins that it lasted through."""
    # With more bins than pieces, the chart would show the gaps between them and not the rate.
    count = int(stretch.width / _BIN_WIDTH)
    count = max(min(count, len(work) // 3) if len(work) > 30 else count, 1)
    bins = [0.0] * count
    for start, end, rows in work:
        low, high = ((stretch.x(at) - stretch.left) / stretch.width * count for at in (start, end))
        low = min(low, count - 1e-6)
        high = max(high, low + 1e-7)
        for index in range(int(low), min(int(high) + 1, count)):
            bins[index] += rows * (min(high, index + 1) - max(low, index)) / (high - low)
    return [rows * count / stretch.seconds for rows in bins]


def _panel(title: str, stretches: list[Stretch], rates: list[list[float]]) -> Report:
    peak = max(map(max, rates))
    unit = 10.0 ** floor(log10(peak))
    top = next(step * unit for step in (1, 1.5, 2, 3, 4, 6, 8, 10) if step * unit >= peak)
    path = ""
    for stretch, bins in zip(stretches, rates, strict=True):
        path += f"M{stretch.left:.1f} {_HEIGHT}"
        for number, rate in enumerate(bins, 1):
            x = stretch.left + stretch.width * number / len(bins)
            path += f"V{_HEIGHT * (1 - rate / top):.1f}H{x:.1f}"
        path += f"V{_HEIGHT}Z"
    ticks = [(_HEIGHT * (1 - share), top * share) for share in (0, 0.5, 1)]
    return {"title": title, "path": path, "ticks": ticks}


def _marks(stretches: list[Stretch]) -> Iterator[Report]:
    for stretch in stretches:
        for kind, at in ((stretch.opening, stretch.start), (stretch.closing, stretch.end)):
            if kind:
                x = stretch.left + stretch.width * (kind != "resumed")
                yield {
                    "kind": kind,
                    "x": x,
                    "at": stamp(at),
                    "attempt": stretch.attempt.row["number"],
                }


def _labels(stretches: list[Stretch]) -> Iterator[Report]:
    free_from = 0.0
    for stretch in stretches:
        if free_from <= stretch.left <= RIGHT - _LABEL_WIDTH * 0.8:
            free_from = stretch.left + _LABEL_WIDTH
            yield {"x": stretch.left, "at": stamp(stretch.start), "lasted": span(stretch.seconds)}


def _lanes(stretches: list[Stretch]) -> dict[str, list[tuple[float, float]]]:
    """For each phase, the left edge and the width of its bars."""
    lanes: dict[str, dict[tuple[float, float], None]] = {}
    for stretch in stretches:
        for phase in stretch.attempt.history.phases:
            start, end = phase["started_at"], phase["ended_at"] or stretch.attempt.end
            if stretch.start <= start <= stretch.end and (start < stretch.end or end <= start):
                left = stretch.x(start)
                # A follower repeats its phases without end; bars that coincide are drawn once.
                bar = round(left), max(round(stretch.x(end) - left), 2)
                lanes.setdefault(phase["name"], {})[bar] = None
    return {name: list(bars) for name, bars in lanes.items()}
