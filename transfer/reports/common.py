"""What every report shares."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

Report = dict[str, Any]
ATTEMPT_FAILED = "an error"
"""A stored code, which must never be reworded: the error is recorded with the latest attempt."""


def failed_before_work(report: Report) -> bool:
    """Whether the job failed with no attempt, as it does when its file cannot be read."""
    return bool(report["state"] == "failed" and report["why"] != ATTEMPT_FAILED)


def timestamp(at: datetime) -> str:
    return at.isoformat(timespec="seconds") + "Z"


def pick(row: Mapping[str, Any], *keys: str) -> Report:
    return {key: row[key] for key in keys}


def grouped(rows: Iterable[Report], key: str) -> defaultdict[Any, list[Report]]:
    groups = defaultdict[Any, list[Report]](list)
    for row in rows:
        groups[row[key]].append(row)
    return groups
