"""Putting jobs in the queue when their schedules fall due."""

from collections.abc import Callable
from datetime import datetime

from trackingdb.queue import Queue
from trackingdb.states import AT_REST, LIVE
from trackingdb.store import RunRecord, Store
from transfer.errors import TransferError
from transfer.job.definition import recall
from transfer.job.schedule import Schedule
from transfer.reports.status import has_loaded


class Ticks:
    def __init__(self, store: Store, say: Callable[[str], None]) -> None:
        self._store, self._say = store, say
        self._schedules: dict[str, Schedule] = {}
        self._complaints: dict[str, str] = {}

    def allows(self, job: str, moment: datetime) -> bool:
        if job not in self._schedules and (record := self._store.latest_run(job)):
            self._read(record)
        return job not in self._schedules or self._schedules[job].allows(moment)

    def _read(self, record: RunRecord) -> Schedule | None:
        """Afresh, since a job's file may have been edited. One that is broken keeps its schedule."""
        try:
            self._schedules[record.job] = recall(record.definition, {}).settings.timing
            self._complaints.pop(record.job, None)
        except TransferError as error:
            if self._complaints.get(record.job) != error.message:
                self._complaints[record.job] = error.message
                self._say(f"{record.job}: {error.message}")
        return self._schedules.get(record.job)

    def fire(self, moment: datetime) -> None:
        """A tick that cannot fire now stays due, so all that are missed come to one."""
        for job, record in self._store.overview():
            schedule = self._read(record)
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
