"""Choosing chunk bounds, for the engines to share."""

from collections.abc import Callable

from transfer.model.tables import Bound


def even_bounds(low: int, high: int, rows: int, chunk_rows: int) -> tuple[Bound, ...] | None:
    """Bounds for a unique integer, with no need to read it. None if it is too sparse for that.

    No chunk can be oversized, however the gaps fall, since none spans more than `chunk_rows` values.
    """
    if high - low > 1.5 * rows:
        return None
    return tuple((str(bound),) for bound in range(low + chunk_rows, high + 1, chunk_rows))


def walk_bounds(following: Callable[[Bound | None], Bound | None]) -> tuple[Bound, ...]:
    """Bounds found by the source itself, one chunk along its index at a time."""
    bounds: list[Bound] = []
    while bound := following(bounds[-1] if bounds else None):
        bounds.append(bound)
    return tuple(bounds)
