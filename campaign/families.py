"""The faults by family, and which of them can strike a case."""

from functools import partial

from campaign import faults, live, visitor
from campaign.case import START
from campaign.shape import dialect

WEIGHTS = {
    "kill": 9,
    "replace": 3,
    "cut": 5,
    "restart": 3,
    "disk": 2,
    "silence": 3,
    "open": 5,
    "live-ddl": 6,
    "late": 8,
}
"""Those that strike a running command, and how often each is drawn where it can."""
BETWEEN = {
    "write": faults.write,
    "vacuum": faults.rewrite,
    "ddl": faults.alter,
    "tracking": faults.delete_tracking,
}
FAMILIES = (*WEIGHTS, *BETWEEN, "cutover")


def striking(case):
    """By family, the faults that can strike this case's next command."""
    roles = list(case.hosts)
    committing = [role for role in roles if role != "source"]
    places = ["home"] if dialect(case.shape.target) == "mariadb" else ["home", "target"]
    found = {
        "kill": [faults.kill_at_point, faults.kill_at_point, faults.kill_at_random],
        "replace": [faults.replace],
        "cut": [
            *(partial(faults.cut, role=role, when="anywhere") for role in roles),
            *(
                partial(faults.cut, role=role, when=when)
                for role in committing
                for when in ("before", "during", "after")
            ),
        ],
        "restart": [
            partial(faults.restart, role=role, mode=mode)
            for role in roles
            for mode in ("fast", "immediate")
        ],
        "disk": [partial(faults.fill_disk, place=place) for place in places],
        "silence": [partial(faults.silence, role=role) for role in roles],
        "live-ddl": [partial(live.change_schema, kind=kind) for kind in ("DDL", "rename", "swap")],
    }
    if "target" not in case.hosts:
        found["open"] = [visitor.visit]
    # SQLite has one writer at a time.
    if case.next[0] == "follow" and "source" in case.hosts:
        found["late"] = [live.commit_late]
    return found


def is_between_attempts(case):
    unfinished = case.tracking.state() not in (None, "completed")
    return unfinished and not case.remedies and case.next != START
