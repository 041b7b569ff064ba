"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _key(name: str, type_: Any, *extra: Any) -> sa.Column[Any]:
    return sa.Column(name, type_, *extra, primary_key=True)


def _required(name: str, type_: Any, *extra: Any, index: bool = False) -> sa.Column[Any]:
    return sa.Column(name, type_, *extra, nullable=False, index=index)


def _parent(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")


def upgrade() -> None:
    op.create_table("jobs", _key("name", sa.Text), _required("created_at", sa.DateTime))
    op.create_table(
        "runs",
        _key("id", sa.Text),
        _required("job", sa.Text, _parent("jobs.name")),
        _required("number", sa.Integer),
        _required("definition", sa.JSON),
        *(_required(name, sa.Text) for name in ("source", "target", "state", "phase")),
        _required("started_at", sa.DateTime),
        _required("left_behind", sa.JSON),
        sa.UniqueConstraint("job", "number"),
    )
    op.create_table(
        "run_tables",
        _key("run", sa.Text, _parent("runs.id")),
        _key("number", sa.Integer),
        _required("name", sa.Text),
        _required("chunks", sa.Integer),
        _required("estimated_rows", sa.BigInteger),
        _required("repaired_rows", sa.BigInteger),
        *(_required(name, sa.BigInteger) for name in ("rejected", "replaced")),
        *(_required(name, sa.JSON) for name in ("notes", "left_behind")),
    )
    op.create_table(
        "attempts",
        _key("id", sa.Integer),
        _required("run", sa.Text, _parent("runs.id")),
        _required("number", sa.Integer),
        _required("command", sa.Text),
        _required("runner", sa.Text),
        sa.Column("epoch", sa.Integer),
        sa.Column("source_transaction", sa.Text),
        _required("started_at", sa.DateTime),
        sa.Column("ended_at", sa.DateTime),
        _required("state", sa.Text),
        sa.Column("error", sa.Text),
        sa.UniqueConstraint("run", "number"),
    )
    op.create_table(
        "phases",
        _key("id", sa.Integer),
        _required("attempt", sa.Integer, _parent("attempts.id"), index=True),
        _required("name", sa.Text),
        _required("started_at", sa.DateTime),
        sa.Column("ended_at", sa.DateTime),
    )
    op.create_table(
        "chunks",
        _key("run", sa.Text, _parent("runs.id")),
        _key("table_number", sa.Integer),
        _key("number", sa.Integer),
        _required("epoch", sa.Integer),
        sa.Column("low", sa.JSON),
        sa.Column("high", sa.JSON),
        _required("rows", sa.BigInteger),
        _required("bytes", sa.BigInteger),
        _required("seconds", sa.Float),
        sa.Column("target_transaction", sa.Text),
        _required("recorded_at", sa.DateTime),
    )
    op.create_table(
        "repairs",
        _key("attempt", sa.Integer, _parent("attempts.id")),
        _key("table_number", sa.Integer),
        *(_required(name, sa.BigInteger) for name in ("missing", "extra", "different")),
    )
    op.create_table(
        "requests",
        _key("id", sa.Integer),
        _required("job", sa.Text, _parent("jobs.name"), index=True),
        _required("action", sa.Text),
        _required("at", sa.DateTime),
    )
    op.create_table(
        "events",
        _key("id", sa.Integer),
        _required("job", sa.Text, _parent("jobs.name"), index=True),
        _required("kind", sa.Text),
        _required("detail", sa.JSON),
        _required("at", sa.DateTime),
    )
