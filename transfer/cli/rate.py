"""How fast a count is growing."""

from collections import deque
from time import monotonic

from transfer.reports.formatting import duration

_RATE_WINDOW_SECONDS = 10


class RateMeter:
    """The recent rate of a growing count."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def add(self, rows: int) -> None:
        now = monotonic()
        # Equal samples are merged, since `list --watch` may show an idle job for weeks.
        if len(self._samples) > 1 and self._samples[-2][1] == rows:
            self._samples.pop()
        self._samples.append((now, rows))
        # Chunks can be minutes apart; the window always keeps the last change in sight.
        while now - self._samples[0][0] > _RATE_WINDOW_SECONDS and self._samples[1][1] < rows:
            self._samples.popleft()

    @property
    def rate(self) -> float:
        (start, first), (end, last) = self._samples[0], self._samples[-1]
        return (last - first) / (end - start) if last > first else 0

    def describe(self, expected: int) -> tuple[str, str]:
        """Return the rate and the time left, as text."""
        rate, left = self.rate, expected - self._samples[-1][1]
        if not rate or left <= 0:
            return "", ""
        return f"{rate:,.0f}/s", f"{duration(left / rate)} left"
