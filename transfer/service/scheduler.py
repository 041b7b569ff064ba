"""Putting jobs in the queue when their schedules fall due."""

from collections.abc import Callable
from datetime import datetime
from time import monotonic
from typing import Any

from trackingdb.queue import Entry, Queue
from trackingdb.states import AT_REST, LIVE
from trackingdb.store import Store
from transfer.errors import TransferError
from transfer.job.definition import recall
from transfer.job.schedule import Schedule
from transfer.reports.status import has_loaded

_FRESH_SECONDS = 1


class Ticks:
    def __init__(self, store: Store, say: Callable[[str], None]) -> None:
        self._store, self._say = store, say
        self._schedules: dict[str, Schedule] = {}
        self._read_at: dict[str, tuple[object, float]] = {}
        self._complaints: dict[str, str] = {}

    def allows(self, entry: Entry, moment: datetime) -> bool:
        """By the job as it was queued, which its run knows only once it has got under way."""
        name, (last, at) = f"queued {entry.job}", self._read_at.get(entry.job, (None, 0))
        if last != entry.options or monotonic() - at > _FRESH_SECONDS:
            record = self._store.latest_run(entry.job)
            self._read_at[entry.job] = entry.options, monotonic()
            if stored := entry.options.get("definition") or (record and record.definition):
                self._read(name, entry.job, stored)
        return name not in self._schedules or self._schedules[name].allows(moment)

    def _read(self, name: str, job: str, stored: dict[str, Any]) -> Schedule | None:
        """Afresh, since a job's file may have been edited. One that is broken keeps its schedule."""
        try:
            self._schedules[name] = recall(stored, {}).settings.timing
            self._complaints.pop(job, None)
        except TransferError as error:
            if self._complaints.get(job) != error.message:
                self._complaints[job] = error.message
                self._say(f"{job}: {error.message}")
        return self._schedules.get(name)

    def fire(self, moment: datetime) -> None:
        """A tick that cannot fire now stays due, so all that are missed come to one."""
        for job, record in self._store.overview():
            schedule = self._read(job.name, job.name, record.definition)
            newly = not (job.last_tick or record.definition["settings"].get("schedule"))
            if schedule and schedule.cron and newly:
                Queue(self._store).count_from(job.name, moment)
                continue
            due = schedule and schedule.next_tick(job.last_tick, job.created_at)
            if not (schedule and due and due <= moment and schedule.allows(moment)) or job.refusal:
                continue
            if record.state in AT_REST or (
                record.state in LIVE and not self._store.is_held(job.name)
            ):
                action = "sync" if has_loaded(self._store, record) else "resume"
                Queue(self._store).tick(
                    job.name, action, job.last_tick, schedule.fired(due, moment)
                )
