"""The conditions behind `WatermarkColumn`. Each `column` is quoted, and each value is SQL."""

from datetime import UTC, datetime


def at_or_past(column: str, mark: str) -> str:
    """This is for `since_filter`. A row with NULL may have changed at any time, so it is included."""
    return f"({column} >= {mark} OR {column} IS NULL)"


def not_future(column: str, now: str | None) -> str:
    """This is for `max_value`, since one stray date would carry the mark past every real change.

    `now` is the source's clock in the column's type, or None if the column holds no times.
    """
    return f"{column} <= {now}" if now else "1 = 1"


def earliest_now() -> datetime:
    """Give the time for a source with no clock, whose values may be in UTC or in the local zone."""
    now = datetime.now(UTC)
    return min(now.replace(tzinfo=None), now.astimezone().replace(tzinfo=None))
