"""The time axis of the charts: the segments in which a run worked, with the waits cut out."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import compress, pairwise

from trackingdb.states import State
from transfer.model.plan import Phase
from transfer.reports.formatting import duration
from transfer.reports.run_details import Attempt

LEFT, RIGHT = 70.0, 890.0
_MAX_SEGMENTS, _GAP = 14, 20.0
_MIN_SHARE = 0.2


@dataclass
class Segment:
    attempt: Attempt
    start: datetime
    end: datetime
    opening: str
    closing: str
    """These two name the marks at its ends, or are empty."""
    gap: str = ""
    """The label of the wait that is cut out before it."""
    left: float = 0
    width: float = 0

    @property
    def seconds(self) -> float:
        return max((self.end - self.start).total_seconds(), 0.001)

    def x(self, at: datetime) -> float:
        share = (at - self.start).total_seconds() / self.seconds
        return self.left + self.width * min(max(share, 0), 1)


def lay_out(attempts: list[Attempt]) -> list[Segment]:
    segments = [segment for attempt in attempts for segment in _segments(attempt)]
    for before, after in pairwise(segments):
        if after.opening:
            after.gap = duration(max((after.start - before.end).total_seconds(), 0))
    if len(segments) > _MAX_SEGMENTS:
        # The load is at the beginning, and what matters now is at the end.
        half = _MAX_SEGMENTS // 2
        segments[-half].gap = f"{len(segments) - _MAX_SEGMENTS:,} not drawn"
        del segments[half:-half]
    weights = _weights(segments)
    gaps = [segment for segment in segments if segment.gap]
    room, x = RIGHT - LEFT - _GAP * len(gaps), LEFT
    for segment, weight in zip(segments, weights, strict=True):
        segment.left = x + _GAP if segment.gap else x
        segment.width = room * weight / sum(weights)
        x = segment.left + segment.width
    return segments


def _weights(segments: list[Segment]) -> list[float]:
    longest = max((segment.seconds for segment in segments), default=0)
    weights = [max(segment.seconds / longest, _MIN_SHARE) for segment in segments]
    loading = [
        any(s.start < c["recorded_at"] <= s.end for c in s.attempt.timed_chunks) for s in segments
    ]
    # An hour's load keeps a third of the room, even beside a month of following or of syncs.
    load = sum(compress(weights, loading))
    boost = max((sum(weights) - load) / 2 / load, 1) if load else 1
    return [w * boost if loads else w for w, loads in zip(weights, loading, strict=True)]


def _segments(attempt: Attempt) -> Iterator[Segment]:
    own, state = attempt.history, attempt.row["state"]
    cuts = [(pause["started_at"], pause["ended_at"], "paused", "resumed") for pause in own.pauses]
    following = (phase for phase in own.phases if phase["name"] == Phase.CATCH_UP)
    loaded = next((p["started_at"] for p in own.phases if p["name"] == Phase.VERIFY), datetime.max)
    if at := next((p["started_at"] for p in following if p["started_at"] > loaded), None):
        cuts.append((at, at, "", ""))
    start, opening = attempt.start, "resumed" if attempt.row["number"] > 1 else ""
    for stopped, went_on, closing, reopening in sorted(cuts, key=lambda cut: cut[0]):
        yield Segment(attempt, start, stopped, opening, closing)
        if went_on is None:
            return
        start, opening = went_on, reopening
    yield Segment(attempt, start, attempt.end, opening, "" if state == State.RUNNING else state)
