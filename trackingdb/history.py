"""Everything recorded about one run, read at one moment."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Executable, case, func, select

from trackingdb.database import transaction
from trackingdb.schema import attempts, chunks, events, pauses, phases, repairs, run_tables
from trackingdb.store import Store

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class History:
    tables: Rows
    attempts: Rows
    phases: Rows
    loads: Rows
    """Committed chunks, summed by table and epoch."""
    repairs: Rows
    pauses: Rows


def read_history(store: Store, run: str) -> History:
    of_run = select(attempts.c.id).where(attempts.c.run == run)
    # A chunk that was learned of from the ledger has no time, and was recorded long after it committed.
    last_timed = func.max(case((chunks.c.seconds > 0, chunks.c.recorded_at)))
    loads = select(
        chunks.c.table_number,
        chunks.c.epoch,
        func.count().label("chunks"),
        *(func.sum(chunks.c[name]).label(name) for name in ("rows", "bytes", "seconds")),
        func.coalesce(last_timed, func.min(chunks.c.recorded_at)).label("last_at"),
    )
    with transaction(store.engine, write=False) as db:

        def rows(query: Executable) -> Rows:
            return [dict(row) for row in db.execute(query).mappings()]

        return History(
            rows(select(run_tables).where(run_tables.c.run == run).order_by(run_tables.c.number)),
            rows(select(attempts).where(attempts.c.run == run).order_by(attempts.c.number)),
            rows(select(phases).where(phases.c.attempt.in_(of_run)).order_by(phases.c.id)),
            rows(loads.where(chunks.c.run == run).group_by(chunks.c.table_number, chunks.c.epoch)),
            rows(select(repairs).where(repairs.c.attempt.in_(of_run))),
            rows(select(pauses).where(pauses.c.attempt.in_(of_run)).order_by(pauses.c.id)),
        )


def read_chunks(store: Store, run: str) -> dict[int, Rows]:
    """By table number."""
    found: dict[int, Rows] = {}
    with transaction(store.engine, write=False) as db:
        query = select(chunks).where(chunks.c.run == run).order_by(chunks.c.number)
        for row in db.execute(query).mappings():
            found.setdefault(row["table_number"], []).append(dict(row))
    return found


def read_timed_chunks(store: Store, run: str) -> Rows:
    """Those whose runner saw them commit, in that order, without their bounds."""
    columns = chunks.c["table_number", "epoch", "rows", "seconds", "recorded_at"]
    query = select(*columns).where(chunks.c.run == run, chunks.c.seconds > 0)
    with transaction(store.engine, write=False) as db:
        return [dict(row) for row in db.execute(query.order_by(chunks.c.recorded_at)).mappings()]


def read_events(store: Store, job: str, kind: str) -> Rows:
    query = select(events).where(events.c.job == job, events.c.kind == kind).order_by(events.c.id)
    with transaction(store.engine, write=False) as db:
        return [dict(row) for row in db.execute(query).mappings()]
