"""An account whose credentials have been removed."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.alter_column("accounts", "sealed_config", existing_type=sa.Text(), nullable=True)
