"""Jobs, their runs, and requests to their runners."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from sqlalchemy import URL, delete, func, insert, select, update

from trackingdb.database import open_database, transaction
from trackingdb.locks import job_lock
from trackingdb.schema import LIVE, State, attempts, events, jobs, requests, runs


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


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


class Store:
    def __init__(self, url: URL) -> None:
        self.engine = open_database(url)

    def close(self) -> None:
        self.engine.dispose()

    def job_names(self) -> list[str]:
        with transaction(self.engine, write=False) as db:
            return list(db.scalars(select(jobs.c.name).order_by(jobs.c.name)))

    def latest_run(self, job: str) -> RunRecord | None:
        query = select(runs).where(runs.c.job == job).order_by(runs.c.number.desc()).limit(1)
        with transaction(self.engine, write=False) as db:
            row = db.execute(query).mappings().first()
        return RunRecord(**row) if row else None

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
        if run is None or run.state not in LIVE:
            return
        if run.number > 1 and run.phase == "plan":
            # It wrote nothing, and must not hide the run before it, which may be resumable.
            self.discard_run(run)
            return
        with transaction(self.engine) as db:
            db.execute(update(runs).where(runs.c.id == run.id).values(state=State.CRASHED))
            unfinished = (attempts.c.run == run.id, attempts.c.state == State.RUNNING)
            db.execute(update(attempts).where(*unfinished).values(state=State.CRASHED))

    def begin_run(self, job: str, phase: str, **described: Any) -> RunRecord:
        """`described` gives the run's definition, source and target."""
        with transaction(self.engine) as db:
            last = db.scalar(select(func.max(runs.c.number)).where(runs.c.job == job))
            if last is None:
                db.execute(insert(jobs).values(name=job, created_at=now()))
            values = {"id": uuid4().hex, "job": job, "number": (last or 0) + 1, **described}
            values |= {
                "state": State.RUNNING,
                "phase": phase,
                "started_at": now(),
                "left_behind": [],
            }
            db.execute(insert(runs).values(values))
        return RunRecord(**values)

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
        with transaction(self.engine) as db:
            db.execute(insert(requests).values(job=job, action=action, at=now()))

    def requested(self, job: str) -> set[str]:
        with transaction(self.engine, write=False) as db:
            return set(db.scalars(select(requests.c.action).where(requests.c.job == job)))

    def clear_requests(self, job: str) -> None:
        with transaction(self.engine) as db:
            db.execute(delete(requests).where(requests.c.job == job))

    def add_event(self, job: str, kind: str, detail: Mapping[str, Any]) -> None:
        with transaction(self.engine) as db:
            db.execute(insert(events).values(job=job, kind=kind, detail=detail, at=now()))
