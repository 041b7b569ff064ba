"""Feeds and their rounds."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _run() -> sa.Column[str]:
    return sa.Column("run", sa.Text, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)


def upgrade() -> None:
    captured = sa.Column("captured_rows", sa.BigInteger, nullable=False, server_default="0")
    op.add_column("attempts", captured)
    op.add_column("attempts", sa.Column("alive_at", sa.DateTime))
    op.create_table(
        "feeds",
        _run(),
        *(sa.Column(name, sa.Text) for name in ("position", "last_transaction")),
        *(sa.Column(name, sa.DateTime) for name in ("as_of", "compared_at", "cut_over_at")),
        sa.Column("held_bytes", sa.BigInteger),
        sa.Column("released", sa.Boolean, nullable=False),
    )
    op.create_table(
        "rounds",
        _run(),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("as_of", sa.DateTime, nullable=False),
        sa.Column("seconds", sa.Float, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("position", "transaction_ids")),
        *(sa.Column(name, sa.Text) for name in ("source_snapshot", "target_transaction")),
        *(
            sa.Column(name, sa.BigInteger, nullable=False)
            for name in ("transactions", "written", "deleted")
        ),
        sa.Column("compared", sa.JSON, nullable=False),
    )
