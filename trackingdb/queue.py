"""The jobs that services are to run, in order, and which of them have one of the --max-jobs slots."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, text, update

from trackingdb.database import transaction
from trackingdb.schema import jobs, queue, runs
from trackingdb.states import AT_REST, QUEUED, State, change_state
from trackingdb.store import Store, latest_run


@dataclass(frozen=True)
class Entry:
    id: int
    job: str
    action: str
    """A start becomes "resume" once its runner has the ledger, and a sync once it is done."""
    options: dict[str, Any]
    ticket: str | None
    """It identifies the one process that may run the entry."""
    service: str | None
    places: int | None
    """How many slots that service has."""
    placed: bool
    """Whether the entry has a slot."""
    paused: bool
    not_before: datetime | None
    crashes: int


class Queue:
    def __init__(self, store: Store) -> None:
        self._store, self._engine = store, store.engine

    @contextmanager
    def _locked(self) -> Iterator[Connection]:
        with transaction(self._engine) as db:
            if self._engine.name == "postgresql":
                db.execute(text("SELECT pg_advisory_xact_lock(hashtext('_transfer_queue'))"))
            yield db

    def entries(self) -> list[Entry]:
        return [Entry(**row) for row in self._store.read(select(queue).order_by(queue.c.id))]

    def entry(self, job: str) -> Entry | None:
        rows = self._store.read(select(queue).where(queue.c.job == job))
        return Entry(**rows[0]) if rows else None

    def submit(self, job: str, action: str, options: Mapping[str, Any]) -> bool:
        """Queue a job for a user, which clears its refusal. Returns False if it is queued or running."""
        with self._locked() as db:
            db.execute(update(jobs).where(jobs.c.name == job).values(refusal=None))
            return _add(db, job, action, options, "queued")

    def tick(self, job: str, action: str, last: datetime | None, at: datetime) -> bool:
        """Queue a job that is due. Checking `last` makes it fire once, however many services see it."""
        with self._locked() as db:
            unfired = jobs.c.name == job, jobs.c.last_tick == last
            if not db.scalar(select(jobs.c.name).where(*unfired)):
                return False
            if added := _add(db, job, action, {}, "its schedule fell due"):
                db.execute(update(jobs).where(*unfired).values(last_tick=at))
            return added

    def count_from(self, job: str, at: datetime) -> None:
        """Start a schedule that an existing job has just been given, so no tick counts as missed."""
        never_fired = jobs.c.name == job, jobs.c.last_tick.is_(None)
        with self._locked() as db:
            db.execute(update(jobs).where(*never_fired).values(last_tick=at))

    def take_slot(self, entry: Entry, slots: int, **values: Any) -> bool:
        """Give the entry a slot, if one is free and the entry has not changed since it was read."""
        with self._locked() as db:
            if (db.scalar(select(func.count()).where(queue.c.placed)) or 0) >= slots:
                return False
            same = queue.c.id == entry.id, queue.c.ticket == entry.ticket, ~queue.c.placed
            change = update(queue).where(*same).values(placed=True, places=slots, **values)
            return bool(db.execute(change).rowcount)

    def amend(self, job: str, held_by: str | None, **values: Any) -> None:
        mine = queue.c.job == job, queue.c.ticket == held_by
        with self._locked() as db:
            db.execute(update(queue).where(*mine).values(values))

    def put_back(self, job: str, held_by: str | None, **values: Any) -> None:
        """The entry keeps its turn, but gives up its process and its slot."""
        self.amend(job, held_by, ticket=None, service=None, placed=False, paused=False, **values)

    def mark_waiting(self, job: str, why: str) -> None:
        with self._locked() as db:
            run = latest_run(db, job)
            unplaced = select(queue.c.id).where(queue.c.job == job, queue.c.ticket.is_(None))
            if run and run.state in {*AT_REST, State.PARKED} and db.scalar(unplaced):
                change_state(db, run.id, State.WAITING, why)

    def leave(self, job: str, why: str, state: State | None = None) -> bool:
        """Without `state`, a job that had not begun goes back to what it was."""
        with self._locked() as db:
            found = db.execute(delete(queue).where(queue.c.job == job)).rowcount
            if found and (run := latest_run(db, job)) and run.state in QUEUED:
                change_state(db, run.id, state or State(run.settled), why)
            return bool(found)


def _add(db: Connection, job: str, action: str, options: Mapping[str, Any], why: str) -> bool:
    run = latest_run(db, job)
    queued = db.scalar(select(queue.c.id).where(queue.c.job == job))
    if queued or not run or run.state not in AT_REST:
        return False
    blank = {"placed": False, "paused": False, "crashes": 0}
    db.execute(insert(queue).values(job=job, action=action, options=options, **blank))
    db.execute(update(runs).where(runs.c.id == run.id).values(parks=0))
    change_state(db, run.id, State.WAITING, why)
    return True
