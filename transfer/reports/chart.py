"""The geometry of the throughput chart and the phase timeline. The template draws it."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from math import floor, log10

from transfer.reports.common import Report
from transfer.reports.run_details import RunDetails
from transfer.reports.timeline import LEFT, RIGHT, Segment, lay_out

_HEIGHT, _BIN_WIDTH, _LABEL_WIDTH = 130, 5, 100
Work = tuple[datetime, datetime, int]
"""A start, an end, and the rows written between them."""


def chart(run: RunDetails) -> Report:
    segments = lay_out(run.attempts)
    # Each panel has a scale of its own, since a load is often a thousand times as fast as a feed.
    panels = {
        "Rows loaded a second": [_rates(s, list(_loads(s))) for s in segments],
        "Rows changed a second": [_rates(s, list(_changes(s, run))) for s in segments],
    }
    drawn = {title: rates for title, rates in panels.items() if any(map(any, rates))}
    return {
        "left": LEFT,
        "right": RIGHT,
        "height": _HEIGHT,
        "segments": segments,
        "panels": [_panel(title, segments, rates) for title, rates in drawn.items()],
        "marks": list(_marks(segments)),
        "labelled": list(_labelled(segments)),
        "lanes": _lanes(segments),
    }


def _loads(segment: Segment) -> Iterator[Work]:
    previous = datetime.max
    for chunk in segment.attempt.timed_chunks:
        end = chunk["recorded_at"]
        if segment.start < end <= segment.end + timedelta(milliseconds=1):
            # Under a rate limit a chunk is a short burst; the wait before it belongs to it.
            yield min(end - timedelta(seconds=chunk["seconds"]), previous), end, chunk["rows"]
            previous = end


def _changes(segment: Segment, run: RunDetails) -> Iterator[Work]:
    for each in run.rounds:
        end = each["as_of"] + timedelta(seconds=each["seconds"])
        if segment.start <= each["as_of"] < segment.end:
            # An update is both a delete and a write.
            yield each["as_of"], end, max(each["written"], each["deleted"])
    own = segment.attempt.history
    phase = next((phase for phase in own.phases if phase["name"] == "repair"), None)
    # The few rows repaired before a load are not worth a panel, but a sync writes nothing else.
    if phase and not own.loads:
        rows = sum(each["missing"] + each["extra"] + each["different"] for each in own.repairs)
        if segment.start <= phase["started_at"] < segment.end:
            yield phase["started_at"], phase["ended_at"] or segment.end, rows


def _rates(segment: Segment, work: list[Work]) -> list[float]:
    """Each piece of work is spread over the bins that it lasted through."""
    # With more bins than pieces, the chart would show the gaps between them and not the rate.
    count = int(segment.width / _BIN_WIDTH)
    count = max(min(count, len(work) // 3) if len(work) > 30 else count, 1)
    bins = [0.0] * count
    for start, end, rows in work:
        low, high = ((segment.x(at) - segment.left) / segment.width * count for at in (start, end))
        low = min(low, count - 1e-6)
        high = max(high, low + 1e-7)
        for index in range(int(low), min(int(high) + 1, count)):
            bins[index] += rows * (min(high, index + 1) - max(low, index)) / (high - low)
    return [rows * count / segment.seconds for rows in bins]


def _panel(title: str, segments: list[Segment], rates: list[list[float]]) -> Report:
    peak = max(map(max, rates))
    unit = 10.0 ** floor(log10(peak))
    top = next(step * unit for step in (1, 1.5, 2, 3, 4, 6, 8, 10) if step * unit >= peak)
    path = ""
    for segment, bins in zip(segments, rates, strict=True):
        path += f"M{segment.left:.1f} {_HEIGHT}"
        for number, rate in enumerate(bins, 1):
            x = segment.left + segment.width * number / len(bins)
            path += f"V{_HEIGHT * (1 - rate / top):.1f}H{x:.1f}"
        path += f"V{_HEIGHT}Z"
    ticks = [(_HEIGHT * (1 - share), top * share) for share in (0, 0.5, 1)]
    return {"title": title, "path": path, "ticks": ticks}


def _marks(segments: list[Segment]) -> Iterator[Report]:
    for segment in segments:
        attempt = segment.attempt.row["number"]
        for kind, at, x in (
            (segment.opening, segment.start, segment.left),
            (segment.closing, segment.end, segment.left + segment.width),
        ):
            if kind:
                yield {"kind": kind, "x": x, "at": at, "attempt": attempt}


def _labelled(segments: list[Segment]) -> Iterator[Segment]:
    free_from = 0.0
    for segment in segments:
        if free_from <= segment.left <= RIGHT - _LABEL_WIDTH * 0.8:
            free_from = segment.left + _LABEL_WIDTH
            yield segment


def _lanes(segments: list[Segment]) -> dict[str, list[tuple[float, float]]]:
    """For each phase, the left edge and the width of its bars."""
    lanes: dict[str, dict[tuple[float, float], None]] = {}
    for segment in segments:
        for phase in segment.attempt.history.phases:
            start, end = phase["started_at"], phase["ended_at"] or segment.attempt.end
            if segment.start <= start <= segment.end and (start < segment.end or end <= start):
                left = segment.x(start)
                # A follower repeats its phases without end; bars that coincide are drawn once.
                bar = round(left), max(round(segment.x(end) - left), 2)
                lanes.setdefault(phase["name"], {})[bar] = None
    return {name: list(bars) for name, bars in lanes.items()}
