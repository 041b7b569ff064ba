"""Everything that is recorded about a run, grouped by attempt."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from trackingdb.database import Rows
from trackingdb.history import History, read_history, read_timed_chunks
from trackingdb.rounds import read_rounds
from trackingdb.store import RunRecord, Store
from transfer.reports.common import Report, grouped
from transfer.reports.status import attempt_report, current_run


@dataclass(frozen=True)
class Attempt:
    row: Report
    command: str
    """For a retry, this is the command that is tried again."""
    history: History
    """It holds only this attempt's phases, loads, repairs and pauses."""
    timed_chunks: Rows
    report: Report

    @property
    def start(self) -> datetime:
        started: datetime = self.row["started_at"]
        return started

    @property
    def end(self) -> datetime:
        return self.start + timedelta(seconds=self.report["seconds"])


@dataclass(frozen=True)
class RunDetails:
    record: RunRecord
    history: History
    attempts: list[Attempt]
    rounds: Rows


def read_run_details(store: Store, job: str) -> RunDetails:
    record = current_run(store, job)
    history = read_history(store, record.id)
    rounds, chunks = read_rounds(store, record.id), read_timed_chunks(store, record.id)
    timed, loads = grouped(chunks, "epoch"), grouped(history.loads, "epoch")
    phases, repairs, pauses = (
        grouped(rows, "attempt") for rows in (history.phases, history.repairs, history.pauses)
    )
    attempts, command = [], ""
    for index, row in enumerate(history.attempts):
        key, epoch = row["id"], row["epoch"]
        command = command if row["command"] == "retry" else row["command"]
        own = replace(
            history,
            # The start of the next attempt is the latest time at which a crashed one ended.
            attempts=history.attempts[index : index + 2],
            phases=phases[key],
            loads=loads[epoch],
            repairs=repairs[key],
            pauses=pauses[key],
        )
        attempts.append(Attempt(row, command, own, timed[epoch], attempt_report(own, row)))
    return RunDetails(record, history, attempts, rounds)
