"""The rows that were written after a table was compared, and why it was compared."""

from trackingdb.history import History, read_events
from trackingdb.store import RunRecord, Store
from transfer.reports.common import Report, grouped, pick
from transfer.reports.formatting import count, listed

KINDS = ("missing", "extra", "different")
_ACTIONS = {"missing": "added", "different": "updated", "extra": "removed"}


def repairs_report(store: Store, record: RunRecord, history: History) -> list[Report]:
    """The run's repairs, oldest first. Only those with a known reason have an event."""
    events = [event["detail"] for event in read_events(store, record.job, "repaired")]
    found = [event for event in events if event["run"] == record.id]
    by_attempt = grouped(found, "attempt")
    numbers = {attempt["id"]: attempt["number"] for attempt in history.attempts}
    for row in history.repairs:
        attempt = numbers[row["attempt"]]
        explained = [e for e in by_attempt[attempt] if e["table_number"] == row["table_number"]]
        rest = {kind: row[kind] - sum(event[kind] for event in explained) for kind in KINDS}
        if any(rest.values()):
            found.append(row | rest | {"attempt": attempt, "reason": None, "new_columns": []})
    names = {table["number"]: table["name"] for table in history.tables}
    return [
        {"name": names.get(each["table_number"], "a dropped table")}
        | pick(each, "attempt", *KINDS, "reason", "new_columns")
        for each in sorted(found, key=lambda each: (each["attempt"], each["table_number"]))
    ]


def describe_changes(counts: Report) -> str:
    """Say what a repair wrote, such as "2 rows added and 5 updated"."""
    changes = [(counts[kind], action) for kind, action in _ACTIONS.items() if counts[kind]]
    if not changes:
        return "no row had to be written"
    (number, action), *others = changes
    return listed([f"{count(number)} {action}", *(f"{n:,} {done}" for n, done in others)])


def describe_repair(repair: Report) -> str:
    text = f"{repair['name']}: {describe_changes(repair)}."
    if columns := repair.get("new_columns"):
        names = listed([f'"{column}"' for column in columns])
        gained = f"column {names}, so it was"
        if len(columns) > 1:
            gained = f"columns {names}, so they were"
        return f"{text} The source gained the {gained} added to the target and filled in."
    if reason := repair.get("reason"):
        return f"{text} The table was compared because {reason}."
    return text
