"""What a command asks of a run."""

from dataclasses import dataclass
from enum import Enum, auto


class Mode(Enum):
    RESUME = auto()
    """Go on only if the committed rows are still right, or if a feed can make them right."""
    REPAIR = auto()
    """Repair the committed rows if they are wrong, and then go on."""
    SYNC = auto()
    """Repair, and look at the source even if everything is loaded."""
    REPAIR_ALL = auto()
    """Sync, and compare every row even if a quick check shows no change."""


@dataclass
class Request:
    """`reload`, `scripts` and `new_sync` are cleared once they are done, so a retry skips them."""

    command: str
    mode: Mode
    clear: bool = False
    """The job's tables in the target may be emptied."""
    recreate_feed: bool = False
    """A feed that has a gap may be created again. Its tables are then compared."""
    reload: tuple[str, ...] = ()
    """These tables are emptied and loaded again."""
    follow: bool = False
    quiet_seconds: float = 0
    """A cutover needs the source to have no writes for this long."""
    scripts: str | None = None
    """A script that was cut off is run again ("rerun") or left out ("skip")."""
    new_sync: bool = False
    """This is not the rest of an earlier sync, so the scripts of each sync are due again."""
    dry_run: bool = False
    """Nothing may be changed, not even in the source."""
