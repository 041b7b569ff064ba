"""What a job that is not running is waiting for."""

from trackingdb.queue import Queue
from trackingdb.scripts import read_scripts
from trackingdb.states import State
from trackingdb.store import RunRecord, Store
from transfer.reports.common import Report, stamp


def waiting_report(store: Store, record: RunRecord) -> Report:
    job, entries = store.job(record.job), Queue(store).entries()
    entry = next((each for each in entries if each.job == record.job), None)
    in_line = [each.job for each in entries if not (each.placed or each.paused)]
    settings = record.definition["settings"]
    parking = None
    if record.parks or record.state == State.PARKED:
        again = entry and entry.not_before and record.state == State.PARKED
        parking = {
            "retries": record.parks,
            "next_at": stamp(entry.not_before) if entry and entry.not_before and again else None,
        }
    scripts = [s for s in read_scripts(store, record.job) if s.run == record.id]
    # The run did complete once, but whoever watches the state must not take the target for current.
    held_up = record.state == State.COMPLETED and job and job.refusal
    return {
        "state": State.FAILED if held_up else record.state,
        "why": store.last_reason(record),
        "queue_position": in_line.index(record.job) + 1 if record.job in in_line else None,
        "parking": parking,
        "refusal": job and job.refusal,
        "next_tick": _next_tick(store, record)
        if {"schedule", "every", "at"} & settings.keys()
        else None,
        "scripts": [{"stage": s.stage, "name": s.name, "state": s.progress} for s in scripts],
    }


def _next_tick(store: Store, record: RunRecord) -> str | None:
    """As the job was last run or created. A service goes by its file as it is now."""
    from transfer.job.validation import validate

    job, timing = store.job(record.job), validate(record.definition["settings"], record.job).timing
    tick = job and timing.next_tick(job.last_tick, job.created_at)
    return stamp(tick) if tick else None
