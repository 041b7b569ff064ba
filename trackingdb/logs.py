"""Each job's log, which `transfer logs` shows."""

from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, Engine, delete, insert, select

from trackingdb.database import Rows, fetch, now, transaction
from trackingdb.schema import logs

MAX_LINES = 100_000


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


def add_lines(db: Connection, job: str, run: int, level: Level, message: str, *data: Any) -> None:
    """Add one line, or one for each item of `data`."""
    line = {"job": job, "run_number": run, "level": level, "message": message, "at": now()}
    db.execute(insert(logs), [{**line, "data": each} for each in data or [None]])


def prune(db: Connection, job: str) -> None:
    newest = select(logs.c.id).where(logs.c.job == job).order_by(logs.c.id.desc())
    if last := db.scalar(newest.offset(MAX_LINES).limit(1)):
        db.execute(delete(logs).where(logs.c.job == job, logs.c.id <= last))


def read_lines(
    engine: Engine, job: str, level: Level, after: int = 0, limit: int | None = None
) -> Rows:
    """Return the latest lines, oldest first."""
    shown = [each for each in Level if each.within(level)]
    query = select(logs).where(logs.c.job == job, logs.c.id > after, logs.c.level.in_(shown))
    with transaction(engine, write=False) as db:
        return fetch(db, query.order_by(logs.c.id.desc()).limit(limit))[::-1]
