"""How far a feed has got, and what each table was like there."""

import json
from dataclasses import asdict, dataclass, field


@dataclass(frozen=True)
class Commit:
    number: int = 0
    """A Change Tracking version or an LSN. A restored database gives out the same ones again."""
    time: str | None = None
    """Which tells the two apart, where the server shows it."""


@dataclass(frozen=True)
class FollowedTable:
    definition: str
    """A digest of whatever DDL moves."""
    key_sum: int | None = None
    """Of the hashes of its keys, where Change Tracking may leave out one that has gone."""
    instances: dict[str, int | None] = field(default_factory=dict)
    """The lowest LSN of each capture instance."""


@dataclass(frozen=True)
class Position:
    identity: str
    version: Commit
    lsn: Commit
    tables: dict[str, FollowedTable]
    database: str | None = None
    started: str | None = None
    """These two as in `SourceEvidence`."""

    def dumps(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def loads(cls, document: str) -> "Position":
        parts = json.loads(document)
        tables = {name: FollowedTable(**facts) for name, facts in parts["tables"].items()}
        commits = Commit(**parts["version"]), Commit(**parts["lsn"])
        return cls(parts["identity"], *commits, tables, parts.get("database"), parts.get("started"))
