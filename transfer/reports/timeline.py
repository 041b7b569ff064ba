"""The time axis of the charts: the stretches in which a run worked, with the waits cut out."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import compress, pairwise

from trackingdb.states import State
from transfer.model.plan import Phase
from transfer.reports.formatting import span
from transfer.reports.run_details import Attempt

LEFT, RIGHT = 70.0, 890.0
_MAX_STRETCHES, _GAP = 14, 20.0
_LEAST_SHARE = 0.2


@dataclass
class Stretch:
    attempt: Attempt
    start: datetime
    end: datetime
    opening: str
    closing: str
    """The marks at its two ends, if any."""
    gap: str = ""
    """What is cut out before it."""
    left: float = 0
    width: float = 0

    @property
    def seconds(self) -> float:
        return max((self.end - self.start).total_seconds(), 0.001)

    def x(self, at: datetime) -> float:
        share = (at - self.start).total_seconds() / self.seconds
        return self.left + self.width * min(max(share, 0), 1)


def lay_out(attempts: list[Attempt]) -> list[Stretch]:
    stretches = [stretch for attempt in attempts for stretch in _stretches(attempt)]
    for before, after in pairwise(stretches):
        if after.opening:
            after.gap = span(max((after.start - before.end).total_seconds(), 0))
    if len(stretches) > _MAX_STRETCHES:
        # The load is at the beginning, and what matters now is at the end.
        half = _MAX_STRETCHES // 2
        stretches[-half].gap = f"{len(stretches) - _MAX_STRETCHES:,} not drawn"
        del stretches[half:-half]
    weights = _weights(stretches)
    room, x = RIGHT - LEFT - _GAP * sum(bool(stretch.gap) for stretch in stretches), LEFT
    for stretch, weight in zip(stretches, weights, strict=True):
        stretch.left, stretch.width = x + _GAP * bool(stretch.gap), room * weight / sum(weights)
        x = stretch.left + stretch.width
    return stretches


def _weights(stretches: list[Stretch]) -> list[float]:
    longest = max((stretch.seconds for stretch in stretches), default=0)
    weights = [max(stretch.seconds / longest, _LEAST_SHARE) for stretch in stretches]
    loading = [
        any(s.start < c["recorded_at"] <= s.end for c in s.attempt.chunks) for s in stretches
    ]
    # An hour's load keeps a third of the room, even beside a month of following or of syncs.
    load = sum(compress(weights, loading))
    boost = max((sum(weights) - load) / 2 / load, 1) if load else 1
    return [
        weight * (boost if loads else 1) for weight, loads in zip(weights, loading, strict=True)
    ]


def _stretches(attempt: Attempt) -> Iterator[Stretch]:
    own, state = attempt.history, attempt.row["state"]
    cuts = [(pause["started_at"], pause["ended_at"], "paused", "resumed") for pause in own.pauses]
    following = (phase for phase in own.phases if phase["name"] == Phase.CATCH_UP)
    loaded = next((p["started_at"] for p in own.phases if p["name"] == Phase.VERIFY), datetime.max)
    if at := next((p["started_at"] for p in following if p["started_at"] > loaded), None):
        cuts.append((at, at, "", ""))
    start, opening = attempt.start, "resumed" if attempt.row["number"] > 1 else ""
    for stopped, went_on, closing, reopening in sorted(cuts, key=lambda cut: cut[0]):
        yield Stretch(attempt, start, stopped, opening, closing)
        if went_on is None:
            return
        start, opening = went_on, reopening
    yield Stretch(attempt, start, attempt.end, opening, "" if state == State.RUNNING else state)
