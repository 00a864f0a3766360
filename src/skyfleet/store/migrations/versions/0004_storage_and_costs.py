"""Buckets, volumes and run intervals."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

from skyfleet.store.migrations.new_tables import create_owned

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("clusters", sa.Column("renewals", JSONB()))
    op.add_column("attempts", sa.Column("volumes", JSONB()))
    create_owned(
        "run_intervals",
        sa.Column("attempt_id", sa.Uuid(), sa.ForeignKey("attempts.id"), nullable=False),
        sa.Column("nodes", sa.Integer(), nullable=False),
        sa.Column("price", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
    )
    op.create_index(
        "one_open_interval", "run_intervals", ["attempt_id"], unique=True, postgresql_where="ended_at IS NULL"
    )
    op.create_index("intervals_by_end", "run_intervals", ["workspace_id", "ended_at"])
    create_owned(
        "stored",
        sa.Column("seq", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("is_ours", sa.Boolean(), nullable=False),
        sa.Column("is_ready", sa.Boolean(), nullable=False),
        sa.Column("persistent", sa.Boolean(), nullable=False),
        sa.Column("delete_at", sa.DateTime(timezone=True)),
        sa.Column("problem", sa.Text()),
        sa.Column("url", sa.Text()),
        sa.Column("account_id", sa.Uuid(), sa.ForeignKey("accounts.id")),
        sa.Column("volume", JSONB()),
    )
    op.create_index("one_stored_per_name", "stored", ["workspace_id", "kind", "name"], unique=True)
    create_owned(
        "storage_uses",
        sa.Column("stored_id", sa.Uuid(), sa.ForeignKey("stored.id", ondelete="CASCADE"), nullable=False),
        sa.Column("command_id", sa.Uuid(), sa.ForeignKey("commands.id"), nullable=False),
    )
    op.create_index("one_use_per_command", "storage_uses", ["stored_id", "command_id"], unique=True)
