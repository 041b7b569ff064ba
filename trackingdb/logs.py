"""Each job's log, which `transfer logs` shows."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, Engine, delete, insert, select

from trackingdb.database import now, transaction
from trackingdb.schema import logs

MOST_LINES = 100_000


class Level(StrEnum):
    NOTHING = "nothing"
    ERROR = "error"
    MINIMAL = "minimal"
    BASIC = "basic"
    DETAILED = "detailed"
    DEBUG = "debug"
    ROW = "row"
    """The only level at which a line may hold a value from a table."""

    def within(self, chosen: str | None) -> bool:
        order = list(Level)
        return order.index(self) <= order.index(Level(chosen or Level.MINIMAL))


def add_lines(
    db: Connection, place: Mapping[str, Any], level: Level, lines: Iterable[tuple[str, Any]]
) -> None:
    """`place` is the job and the run's number. Each line is a message, and any data for it."""
    common = {**place, "level": level, "at": now()}
    if rows := [{**common, "message": message, "data": data} for message, data in lines]:
        db.execute(insert(logs), rows)


def prune(db: Connection, job: str) -> None:
    newest = select(logs.c.id).where(logs.c.job == job).order_by(logs.c.id.desc())
    if last := db.scalar(newest.offset(MOST_LINES).limit(1)):
        db.execute(delete(logs).where(logs.c.job == job, logs.c.id <= last))


def read_lines(
    engine: Engine, job: str, level: Level, after: int = 0, limit: int | None = None
) -> list[dict[str, Any]]:
    """The latest, oldest first."""
    shown = [each for each in Level if each.within(level)]
    query = select(logs).where(logs.c.job == job, logs.c.id > after, logs.c.level.in_(shown))
    with transaction(engine, write=False) as db:
        found = db.execute(query.order_by(logs.c.id.desc()).limit(limit))
        return [dict(row) for row in found.mappings()][::-1]
