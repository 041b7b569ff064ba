"""How far a binary log has been read."""

import json
from dataclasses import dataclass, field
from typing import Self

from transfer.engines.changes import Key
from transfer.engines.positions import StoredPosition

Coordinates = tuple[int, int]
"""The number of a file, and an offset in it."""
EVERY_TABLE = ""
_MAX_KEYS = 5_000


def coordinates(file: str, offset: int) -> Coordinates:
    return int(file.rpartition(".")[2]), offset


class PendingXaKeys(dict[str, list[Key] | None]):
    """Keys for a later round, by table. None stands for the whole table, once there are too many."""

    @classmethod
    def of(cls, other: dict[str, list[Key] | None]) -> "PendingXaKeys":
        return cls().merge(other)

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
class Position(StoredPosition):
    """A position is always between two transactions."""

    server: str
    gtids: str
    file: str = ""
    offset: int = 0
    last_size: int = 0
    last_digest: str = ""
    """This identifies the event that ends at `offset`, since a reset log reuses offsets and GTIDs."""
    unlogged: str = ""
    """How far a MariaDB server had replicated, if it keeps that out of its own log."""
    prepared: dict[str, PendingXaKeys] = field(default_factory=dict)
    """What each prepared XA transaction wrote. Its commit is logged without its rows."""
    settling: PendingXaKeys = field(default_factory=PendingXaKeys)
    """What recent XA commits wrote. MariaDB logs one a moment before a snapshot can see it."""
    unsettled: list[str] = field(default_factory=list)
    """The XIDs of those commits that even the next snapshot may not see."""

    @classmethod
    def load(cls, document: str) -> Self:
        found = json.loads(document)
        found["prepared"] = {xid: PendingXaKeys.of(keys) for xid, keys in found["prepared"].items()}
        return cls(**found | {"settling": PendingXaKeys.of(found["settling"])})

    def __str__(self) -> str:
        return f"{self.file}:{self.offset} {self.gtids}".strip()
