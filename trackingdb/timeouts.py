"""How long any database, the tracking database among them, may keep us waiting in silence."""

import os

from trackingdb.errors import TrackingError

_SILENCE_SECONDS = 40


def silence_seconds() -> int:
    text = os.environ.get("TRANSFER_SILENCE_SECONDS") or str(_SILENCE_SECONDS)
    if not text.isdecimal() or not 0 < int(text) <= 86_400:
        raise TrackingError(f'TRANSFER_SILENCE_SECONDS is "{text}". It must be from 1 to 86400.')
    return int(text)


def to_connect(silence: int) -> int:
    """The timeout for connecting. It lets a silent server be tried twice within its time."""
    return max(2, round(silence * 3 / 8))
