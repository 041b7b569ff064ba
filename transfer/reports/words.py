"""The forms that every report shares."""

from datetime import datetime
from typing import Any

Report = dict[str, Any]


def stamp(at: datetime) -> str:
    return at.isoformat(timespec="seconds") + "Z"


def log_line(row: dict[str, Any]) -> Report:
    at = row["at"].isoformat(timespec="milliseconds") + "Z"
    return {"at": at, "name": row["job"], "run": row["run_number"]} | {
        key: row[key] for key in ("level", "message", "data")
    }
