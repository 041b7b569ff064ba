"""What a command asks of a run."""

from dataclasses import dataclass
from enum import Enum, auto


class Mode(Enum):
    RESUME = auto()
    """Go on only if the committed rows are still right, or a feed can make them so."""
    REPAIR = auto()
    """Make them right if they are not."""
    SYNC = auto()
    """As REPAIR, and look at the source even though all is loaded."""
    REPAIR_ALL = auto()
    """As SYNC, and compare every row whatever a cheap proof says."""


@dataclass
class Request:
    command: str
    mode: Mode
    clear: bool = False
    recreate_feed: bool = False
    """A feed that has a gap may be made anew, and the tables compared."""
    reload: tuple[str, ...] = ()
    """Tables to load again. Emptied once that is in the ledger, so that a retry does not repeat it."""
    follow: bool = False
    quiet_seconds: float = 0
    """For a cutover: how long the source must go unwritten."""
    scripts: str | None = None
    """For one that was cut off: "rerun" or "skip"."""
    fresh: bool = False
    """A sync that is not the rest of an earlier one, until its scripts have been made due."""
    dry_run: bool = False
    """Nothing may be changed, not even in the source."""
