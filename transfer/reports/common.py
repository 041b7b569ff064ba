"""The forms that every report shares."""

from datetime import datetime
from typing import Any

Report = dict[str, Any]
ATTEMPT_FAILED = "an error"
"""Why a run is in the failed state, when the error itself is on record with its attempt."""


def failed_before_work(report: Report) -> bool:
    """As for a job file that does not read. The run's phase then has nothing to do with it."""
    return bool(report["state"] == "failed" and report["why"] != ATTEMPT_FAILED)


def stamp(at: datetime) -> str:
    return at.isoformat(timespec="seconds") + "Z"


def log_line(row: dict[str, Any]) -> Report:
    at = row["at"].isoformat(timespec="milliseconds") + "Z"
    return {"at": at, "name": row["job"], "run": row["run_number"]} | {
        key: row[key] for key in ("level", "message", "data")
    }
