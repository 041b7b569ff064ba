"""The forms that every report shares."""

from datetime import datetime
from typing import Any

Report = dict[str, Any]


def stamp(at: datetime) -> str:
    return at.isoformat(timespec="seconds") + "Z"
