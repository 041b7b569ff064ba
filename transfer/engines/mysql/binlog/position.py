"""How far a binary log has been read."""

import json
from dataclasses import dataclass, field
from hashlib import sha256

from transfer.engines.changes import Key

Coordinates = tuple[int, int]
"""The number of a file, and an offset in it."""
EVERY_TABLE = ""
_MAX_KEYS = 5_000


def coordinates(file: str, offset: int) -> Coordinates:
    return int(file.rpartition(".")[2]), offset


def digest(event: bytes) -> str:
    return sha256(event).hexdigest()[:16]


class PendingXaKeys(dict[str, list[Key] | None]):
    """Keys to be named in a later round, by table. None, or too many, stands for the whole table."""

    def add(self, table: str, keys: list[Key] | None) -> None:
        held = self.setdefault(table, [])
        if held is None or keys is None or len(held) + len(keys) > _MAX_KEYS:
            self[table] = None
        else:
            held.extend(map(tuple, keys))

    def merge(self, other: dict[str, list[Key] | None]) -> "PendingXaKeys":
        for table, keys in other.items():
            self.add(table, keys)
        return self


@dataclass(frozen=True)
class Position:
    """Always between two transactions."""

    server: str
    gtids: str
    file: str = ""
    offset: int = 0
    last_size: int = 0
    last_digest: str = ""
    """Of the event that ends at `offset`. A log that was begun again reuses offsets and GTIDs."""
    unlogged: str = ""
    """How far a MariaDB server had replicated, if it keeps that out of its own log."""
    prepared: dict[str, PendingXaKeys] = field(default_factory=dict)
    """What each undecided XA transaction wrote: its commit is logged without its rows."""
    settling: PendingXaKeys = field(default_factory=PendingXaKeys)
    """What XA commits wrote. MariaDB logs one a moment before a view can see it."""
    unsettled: list[str] = field(default_factory=list)
    """Those that even the next view may not see."""

    @classmethod
    def load(cls, document: str) -> "Position":
        found = json.loads(document)
        found["prepared"] = {
            xid: PendingXaKeys().merge(pending) for xid, pending in found["prepared"].items()
        }
        return cls(**found | {"settling": PendingXaKeys().merge(found["settling"])})

    def dump(self) -> str:
        return json.dumps(vars(self))

    def __str__(self) -> str:
        return f"{self.file}:{self.offset} {self.gtids}".strip()
