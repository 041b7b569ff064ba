"""The tables as they are now. A test holds them equal to what the migrations build."""

from enum import StrEnum

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Float,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

REVISION = "0002"


class State(StrEnum):
    RUNNING = "running"
    """Set by a runner once it holds the job's lock."""
    FOLLOWING = "following"
    """Set by a runner that has loaded every table, and runs round after round."""
    STOPPED = "stopped"
    """Set by the runner after a stop request or a signal."""
    CRASHED = "crashed"
    """Set by whoever finds a running job whose lock nobody holds."""
    FAILED = "failed"
    """Set by the runner after an error that it does not retry."""
    COMPLETED = "completed"
    """Set by the runner after the verify phase."""


LIVE = (State.RUNNING, State.FOLLOWING)
"""The states in which a runner holds the job's lock."""

metadata = MetaData()


def _child_of(parent: str) -> ForeignKey:
    return ForeignKey(parent, ondelete="CASCADE")


# Times are UTC.
jobs = Table(
    "jobs",
    metadata,
    Column("name", Text, primary_key=True),
    Column("created_at", DateTime, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("job", Text, _child_of("jobs.name"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("definition", JSON, nullable=False),
    Column("source", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("phase", Text, nullable=False),
    Column("started_at", DateTime, nullable=False),
    Column("left_behind", JSON, nullable=False),
    UniqueConstraint("job", "number"),
)

run_tables = Table(
    "run_tables",
    metadata,
    Column("run", Text, _child_of("runs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("chunks", Integer, nullable=False),
    Column("estimated_rows", BigInteger, nullable=False),
    Column("repaired_rows", BigInteger, nullable=False),
    Column("rejected", BigInteger, nullable=False),
    Column("replaced", BigInteger, nullable=False),
    Column("notes", JSON, nullable=False),
    Column("left_behind", JSON, nullable=False),
)

attempts = Table(
    "attempts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", Text, _child_of("runs.id"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("command", Text, nullable=False),
    Column("runner", Text, nullable=False),
    Column("epoch", Integer),
    Column("source_transaction", Text),
    Column("started_at", DateTime, nullable=False),
    Column("ended_at", DateTime),
    Column("state", Text, nullable=False),
    Column("error", Text),
    # Written by key in its rounds, which are not all kept.
    Column("captured_rows", BigInteger, nullable=False, server_default="0"),
    UniqueConstraint("run", "number"),
)

phases = Table(
    "phases",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("attempt", Integer, _child_of("attempts.id"), nullable=False, index=True),
    Column("name", Text, nullable=False),
    Column("started_at", DateTime, nullable=False),
    Column("ended_at", DateTime),
)

chunks = Table(
    "chunks",
    metadata,
    Column("run", Text, _child_of("runs.id"), primary_key=True),
    Column("table_number", Integer, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("epoch", Integer, nullable=False),
    Column("low", JSON),
    Column("high", JSON),
    Column("rows", BigInteger, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("target_transaction", Text),
    Column("recorded_at", DateTime, nullable=False),
)

repairs = Table(
    "repairs",
    metadata,
    Column("attempt", Integer, _child_of("attempts.id"), primary_key=True),
    Column("table_number", Integer, primary_key=True),
    Column("missing", BigInteger, nullable=False),
    Column("extra", BigInteger, nullable=False),
    Column("different", BigInteger, nullable=False),
)

feeds = Table(
    "feeds",
    metadata,
    Column("run", Text, _child_of("runs.id"), primary_key=True),
    Column("position", Text),
    Column("last_transaction", Text),
    # The latest moment of the source that the target is known to hold.
    Column("as_of", DateTime),
    Column("compared_at", DateTime),
    Column("cut_over_at", DateTime),
    Column("held_bytes", BigInteger),
    Column("released", Boolean, nullable=False),
)

rounds = Table(
    "rounds",
    metadata,
    Column("run", Text, _child_of("runs.id"), primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("as_of", DateTime, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("position", Text, nullable=False),
    Column("transaction_ids", Text, nullable=False),
    Column("source_snapshot", Text),
    Column("target_transaction", Text),
    Column("transactions", BigInteger, nullable=False),
    Column("written", BigInteger, nullable=False),
    Column("deleted", BigInteger, nullable=False),
    Column("compared", JSON, nullable=False),
)

requests = Table(
    "requests",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("job", Text, _child_of("jobs.name"), nullable=False, index=True),
    Column("action", Text, nullable=False),
    Column("at", DateTime, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("job", Text, _child_of("jobs.name"), nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("detail", JSON, nullable=False),
    Column("at", DateTime, nullable=False),
)
