"""Where each run's feed stands, and its latest rounds."""

from typing import Any

from sqlalchemy import Connection, insert, select, update

from trackingdb.database import Rows, transaction
from trackingdb.schema import feeds, rounds
from trackingdb.store import Store


def set_feed(db: Connection, run: str, **values: Any) -> None:
    if not db.execute(update(feeds).where(feeds.c.run == run).values(values)).rowcount:
        db.execute(insert(feeds).values({"run": run, "released": False, **values}))


def mark_released(store: Store, run: str) -> None:
    with transaction(store.engine) as db:
        set_feed(db, run, released=True, held_bytes=None)


def read_feed(store: Store, run: str) -> dict[str, Any] | None:
    rows = store.read(select(feeds).where(feeds.c.run == run))
    return rows[0] if rows else None


def read_rounds(store: Store, run: str, limit: int | None = None) -> Rows:
    """Return the latest rounds, oldest first."""
    query = select(rounds).where(rounds.c.run == run).order_by(rounds.c.number.desc())
    return store.read(query.limit(limit))[::-1]
