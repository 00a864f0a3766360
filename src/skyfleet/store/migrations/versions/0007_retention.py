"""Lets uploads, logs and requests expire."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0007", "0006"


def upgrade() -> None:
    used_at = sa.Column("used_at", sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False)
    op.add_column("uploads", used_at)
    op.add_column("jobs", sa.Column("logs_expired", sa.Boolean(), server_default="false", nullable=False))
    op.drop_constraint("jobs_command_id_fk", "jobs")
    op.drop_constraint("managed_attempts_command_id_fk", "managed_attempts")
