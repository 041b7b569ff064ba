"""Reports and errors, in words."""

from transfer.cli.render.comparison import differences_json, repaired, verified
from transfer.cli.render.errors import error, failures
from transfer.cli.render.job_status import status
from transfer.cli.render.preview import plan
from transfer.cli.render.statistics import stats

__all__ = [
    "differences_json",
    "error",
    "failures",
    "plan",
    "repaired",
    "stats",
    "status",
    "verified",
]
