"""What providers keep for an account."""

import sqlalchemy as sa
from alembic import op

from skyfleet.store.migrations.new_tables import create_owned

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    create_owned(
        "provider_records",
        sa.Column("account_id", sa.Uuid(), sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("key", sa.Text(collation="C"), nullable=False),
        sa.Column("sealed_value", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=True),
    )
    op.create_index("one_record_per_key", "provider_records", ["account_id", "key"], unique=True)
