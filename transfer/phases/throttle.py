"""The limit on rows per second. A chunk waits before it begins, so no transaction sits open."""

from collections.abc import Callable
from time import monotonic


class Throttle:
    def __init__(self, rows_per_second: int, clock: Callable[[], float] = monotonic) -> None:
        self._rate, self._clock = rows_per_second, clock
        self._allowance, self._at = 0.0, clock()

    def admit(self, expected_rows: int) -> bool:
        if not self._rate:
            return True
        now = self._clock()
        # A slow spell does not earn a burst afterwards.
        ceiling = expected_rows + self._rate / 4
        self._allowance = min(self._allowance + (now - self._at) * self._rate, ceiling)
        self._at = now
        # A chunk far larger than the limit is paid for mostly afterwards, or the run would look hung.
        if self._allowance < min(expected_rows, self._rate):
            return False
        self._allowance -= expected_rows
        return True

    def correct(self, expected_rows: int, rows: int) -> None:
        self._allowance += expected_rows - rows
