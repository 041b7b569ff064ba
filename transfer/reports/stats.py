"""What the latest attempt did, beside the attempts before it."""

from trackingdb.store import Store
from transfer.reports.status import (
    NO_ATTEMPT,
    Report,
    attempt_report,
    heading,
    look_up,
    phase_times,
    written_by,
)


def stats(store: Store, job: str) -> Report:
    record, history = look_up(store, job)
    attempts = [attempt_report(history, attempt) for attempt in history.attempts]
    latest = attempts[-1] if attempts else NO_ATTEMPT
    tables = []
    if history.attempts:
        written = written_by(history, history.attempts[-1])
        tables = [
            {
                "name": table["name"],
                **{name: sums[table["number"]] for name, sums in written.items()},
            }
            for table in history.tables
        ]
    return {
        **heading(record),
        "rows": latest["rows"],
        "attempt": latest,
        "tables": tables,
        "phases": phase_times(history, history.attempts[-1:]),
        "attempts": attempts,
    }
