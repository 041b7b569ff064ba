"""What the latest attempt did, beside the attempts before it."""

from trackingdb.rounds import read_rounds
from trackingdb.store import Store
from transfer.reports.feed import feed_report, round_report
from transfer.reports.status import (
    NO_ATTEMPT,
    attempt_report,
    heading,
    look_up,
    phase_times,
    written_by,
)
from transfer.reports.words import Report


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
        "feed": feed_report(store, record),
        "rounds": [round_report(row) for row in read_rounds(store, record.id)],
    }
