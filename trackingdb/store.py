"""Jobs, their runs, and requests to their runners."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from uuid import uuid4

from sqlalchemy import URL, Connection, delete, func, insert, select, update

from trackingdb.database import now, open_database, transaction
from trackingdb.locks import job_lock
from trackingdb.logs import Level, add_lines
from trackingdb.schema import attempts, events, jobs, queue, requests, runs, transitions
from trackingdb.states import LIVE, QUEUED, State, change_state


@dataclass(frozen=True)
class RunRecord:
    id: str
    job: str
    number: int
    definition: dict[str, Any]
    source: str
    target: str
    state: str
    phase: str
    started_at: datetime
    left_behind: list[str]
    settled: str
    parks: int


@dataclass(frozen=True)
class JobRecord:
    name: str
    created_at: datetime
    last_tick: datetime | None
    refusal: str | None


def latest_run(db: Connection, job: str) -> RunRecord | None:
    query = select(runs).where(runs.c.job == job).order_by(runs.c.number.desc()).limit(1)
    row = db.execute(query).mappings().first()
    return RunRecord(**row) if row else None


def add_event(db: Connection, job: str, kind: str, detail: Mapping[str, Any]) -> None:
    db.execute(insert(events).values(job=job, kind=kind, detail=detail, at=now()))


class Store:
    def __init__(self, url: URL) -> None:
        self.engine = open_database(url)

    def close(self) -> None:
        self.engine.dispose()

    def job_names(self) -> list[str]:
        with transaction(self.engine, write=False) as db:
            return list(db.scalars(select(jobs.c.name).order_by(jobs.c.name)))

    def latest_run(self, job: str) -> RunRecord | None:
        with transaction(self.engine, write=False) as db:
            return latest_run(db, job)

    def state(self, job: str) -> str | None:
        return run.state if (run := self.latest_run(job)) else None

    def job(self, name: str) -> JobRecord | None:
        with transaction(self.engine, write=False) as db:
            row = db.execute(select(jobs).where(jobs.c.name == name)).mappings().first()
        return JobRecord(**row) if row else None

    def overview(self) -> list[tuple[JobRecord, RunRecord]]:
        """Every job with its latest run."""
        with transaction(self.engine, write=False) as db:
            found = db.execute(select(runs).order_by(runs.c.number)).mappings()
            latest = {row["job"]: RunRecord(**row) for row in found}
            rows = db.execute(select(jobs).order_by(jobs.c.created_at, jobs.c.name)).mappings()
            return [
                (JobRecord(**row), latest[row["name"]]) for row in rows if row["name"] in latest
            ]

    def all_runs(self, job: str) -> list[RunRecord]:
        with transaction(self.engine, write=False) as db:
            found = db.execute(select(runs).where(runs.c.job == job).order_by(runs.c.number))
            return [RunRecord(**row) for row in found.mappings()]

    def last_command(self, run: str) -> str | None:
        """What the user last asked of the run."""
        asked = select(attempts.c.command).where(
            attempts.c.run == run, attempts.c.command != "retry"
        )
        with transaction(self.engine, write=False) as db:
            command: str | None = db.scalar(asked.order_by(attempts.c.number.desc()).limit(1))
        return command

    @contextmanager
    def hold(self, job: str) -> Iterator[bool]:
        """Take the job's lock, as its only runner. Yields False if another has it."""
        with job_lock(self.engine, job, shared=False) as held:
            if held:
                self._note_crash(job)
            yield held

    def is_held(self, job: str) -> bool:
        """Whether a runner is alive. If none is, a run that says it is running has crashed."""
        with job_lock(self.engine, job, shared=True) as free:
            if free:
                self._note_crash(job)
            return not free

    def _note_crash(self, job: str) -> None:
        run = self.latest_run(job)
        if run is None or run.state not in LIVE | QUEUED:
            return
        with transaction(self.engine, write=False) as db:
            # Read again together, since joining the queue changes both.
            queued = db.scalar(select(queue.c.id).where(queue.c.job == job))
            if latest_run(db, job) != run or (queued and run.state in QUEUED):
                return
        if run.number > 1 and run.phase == "plan" and not queued:
            # It wrote nothing, and must not hide the run before it, which may be resumable.
            self.discard_run(run)
            return
        with transaction(self.engine) as db:
            change_state(db, run.id, State.CRASHED, "its runner died")
            unfinished = (attempts.c.run == run.id, attempts.c.state == State.RUNNING)
            db.execute(update(attempts).where(*unfinished).values(state=State.CRASHED))

    def begin_run(
        self, job: str, phase: str, state: State, at: datetime, **described: Any
    ) -> RunRecord:
        """`described` gives the run's definition, source and target."""
        with transaction(self.engine) as db:
            last = db.scalar(select(func.max(runs.c.number)).where(runs.c.job == job))
            if last is None:
                db.execute(insert(jobs).values(name=job, created_at=at))
            values = {"id": uuid4().hex, "job": job, "number": (last or 0) + 1, **described}
            values |= {
                "state": State.CREATED,
                "settled": State.CREATED,
                "parks": 0,
                "phase": phase,
                "started_at": now(),
                "left_behind": [],
            }
            if (earlier := latest_run(db, job)) and earlier.state in QUEUED:
                change_state(db, earlier.id, State(earlier.settled), "a new run begins")
            db.execute(insert(runs).values(values))
            first = {"job": job, "run_number": values["number"], "old": "", "new": State.CREATED}
            db.execute(insert(transitions).values(**first, why="a new run", at=now()))
            change_state(db, values["id"], state, "by start")
        return replace(RunRecord(**values), state=state)

    def redefine(self, run: RunRecord, **described: Any) -> RunRecord:
        with transaction(self.engine) as db:
            db.execute(update(runs).where(runs.c.id == run.id).values(described))
        return replace(run, **described)

    def take_up(self, run: RunRecord, other: str, phase: str) -> RunRecord:
        """A run that has done nothing becomes the one that a target's ledger knows."""
        with transaction(self.engine) as db:
            db.execute(delete(attempts).where(attempts.c.run == run.id))
            db.execute(update(runs).where(runs.c.id == run.id).values(id=other, phase=phase))
        return replace(run, id=other, phase=phase)

    def hold_for_a_person(self, job: str, refusal: str | None) -> None:
        with transaction(self.engine) as db:
            db.execute(update(jobs).where(jobs.c.name == job).values(refusal=refusal))

    def last_reason(self, run: RunRecord) -> str | None:
        """Why it is in its present state."""
        mine = transitions.c.job == run.job, transitions.c.run_number == run.number
        latest = select(transitions.c.why).where(*mine).order_by(transitions.c.id.desc()).limit(1)
        with transaction(self.engine, write=False) as db:
            why: str | None = db.scalar(latest)
        return why

    def last_transition(self) -> int:
        with transaction(self.engine, write=False) as db:
            return db.scalar(select(func.max(transitions.c.id))) or 0

    def transitions_after(self, last: int) -> list[dict[str, Any]]:
        query = select(transitions).where(transitions.c.id > last).order_by(transitions.c.id)
        with transaction(self.engine, write=False) as db:
            return [dict(row) for row in db.execute(query).mappings()]

    def log(self, run: RunRecord, level: Level, message: str, *data: Any) -> None:
        """One line, or one for each of `data`."""
        with transaction(self.engine) as db:
            place = {"job": run.job, "run_number": run.number}
            add_lines(db, place, level, [(message, each) for each in data or [None]])

    def discard_run(self, run: RunRecord) -> None:
        """Forget a run that never touched its target, and the job too if it has no other."""
        with transaction(self.engine) as db:
            db.execute(delete(runs).where(runs.c.id == run.id))
            if run.number == 1:
                db.execute(delete(jobs).where(jobs.c.name == run.job))

    def remove(self, job: str) -> None:
        with transaction(self.engine) as db:
            db.execute(delete(jobs).where(jobs.c.name == job))

    def request(self, job: str, action: str) -> None:
        if action in self.requested(job):
            return
        with transaction(self.engine) as db:
            db.execute(insert(requests).values(job=job, action=action, at=now()))

    def requested(self, job: str) -> set[str]:
        with transaction(self.engine, write=False) as db:
            return set(db.scalars(select(requests.c.action).where(requests.c.job == job)))

    def clear_requests(self, job: str, action: str | None = None) -> None:
        only = [requests.c.action == action] if action else []
        with transaction(self.engine) as db:
            db.execute(delete(requests).where(requests.c.job == job, *only))

    def add_event(self, job: str, kind: str, detail: Mapping[str, Any]) -> None:
        with transaction(self.engine) as db:
            add_event(db, job, kind, detail)
