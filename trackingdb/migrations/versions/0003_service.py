"""The queue, schedules, pauses, scripts, variables and logs."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def _required(type_: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name in names]


def _of_job(table: str, *columns: sa.Column[Any], unique: bool = False) -> None:
    parent = sa.ForeignKey("jobs.name", ondelete="CASCADE")
    job = sa.Column("job", sa.Text, parent, nullable=False, index=True, unique=unique)
    op.create_table(table, sa.Column("id", sa.Integer, primary_key=True), job, *columns)


def upgrade() -> None:
    op.add_column("jobs", sa.Column("last_tick", sa.DateTime))
    op.add_column("jobs", sa.Column("refusal", sa.Text))
    op.add_column("runs", sa.Column("settled", sa.Text, nullable=False, server_default="crashed"))
    op.execute("UPDATE runs SET settled = state WHERE state NOT IN ('running', 'following')")
    op.add_column("runs", sa.Column("parks", sa.Integer, nullable=False, server_default="0"))
    op.add_column("run_tables", sa.Column("types", sa.JSON, nullable=False, server_default="[]"))
    _of_job(
        "transitions",
        *_required(sa.Integer, "run_number"),
        *_required(sa.Text, "old", "new", "why"),
        *_required(sa.DateTime, "at"),
    )
    _of_job(
        "logs",
        *_required(sa.Integer, "run_number"),
        *_required(sa.Text, "level", "message"),
        sa.Column("data", sa.JSON),
        *_required(sa.DateTime, "at"),
    )
    _of_job(
        "scripts",
        *_required(sa.Text, "run", "stage", "name", "progress"),
        *_required(sa.DateTime, "at"),
    )
    _of_job(
        "queue",
        *_required(sa.Text, "action"),
        *_required(sa.JSON, "options"),
        *(sa.Column(name, sa.Text) for name in ("ticket", "service")),
        sa.Column("places", sa.Integer),
        *_required(sa.Boolean, "placed", "paused"),
        sa.Column("not_before", sa.DateTime),
        *_required(sa.Integer, "crashes"),
        unique=True,
    )
    attempt = sa.ForeignKey("attempts.id", ondelete="CASCADE")
    op.create_table(
        "pauses",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("attempt", sa.Integer, attempt, nullable=False, index=True),
        *_required(sa.DateTime, "started_at"),
        sa.Column("ended_at", sa.DateTime),
    )
    op.create_table(
        "variables",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("variable_set", "name")),
        *_required(sa.Text, "kind", "value"),
    )
