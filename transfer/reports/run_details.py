"""A run's record, sorted by attempt."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from trackingdb.history import History, Rows, read_timed_chunks
from trackingdb.rounds import read_rounds
from trackingdb.store import RunRecord, Store
from transfer.reports.common import Report
from transfer.reports.status import attempt_report, look_up


@dataclass(frozen=True)
class Attempt:
    row: dict[str, Any]
    asked: str
    """Its command; for a retry, the command that is tried again."""
    history: History
    """With only this attempt's phases, loads, repairs and pauses."""
    chunks: Rows
    """Those that were timed."""
    report: Report

    @property
    def start(self) -> datetime:
        started: datetime = self.row["started_at"]
        return started

    @property
    def end(self) -> datetime:
        return self.start + timedelta(seconds=self.report["seconds"])


@dataclass(frozen=True)
class Course:
    record: RunRecord
    history: History
    attempts: list[Attempt]
    rounds: Rows


def grouped(rows: Rows, key: str) -> defaultdict[Any, Rows]:
    groups = defaultdict[Any, Rows](list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def read_course(store: Store, job: str) -> Course:
    record, history = look_up(store, job)
    rounds, chunks = read_rounds(store, record.id), read_timed_chunks(store, record.id)
    timed, loads = grouped(chunks, "epoch"), grouped(history.loads, "epoch")
    phases, repairs, pauses = (
        grouped(rows, "attempt") for rows in (history.phases, history.repairs, history.pauses)
    )
    attempts, asked = [], ""
    for index, row in enumerate(history.attempts):
        key, epoch, pair = row["id"], row["epoch"], history.attempts[index : index + 2]
        asked = asked if row["command"] == "retry" else row["command"]
        own = replace(
            history,
            attempts=pair,
            phases=phases[key],
            loads=loads[epoch],
            repairs=repairs[key],
            pauses=pauses[key],
        )
        attempts.append(Attempt(row, asked, own, timed[epoch], attempt_report(own, row)))
    return Course(record, history, attempts, rounds)
