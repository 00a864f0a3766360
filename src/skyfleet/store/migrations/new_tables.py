"""The columns that every table starts with. Past migrations use these, so they must not change."""

import sqlalchemy as sa
from alembic import op


def create(table: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("clock_timestamp()"),
            nullable=False,
        ),
        *columns,
        sa.PrimaryKeyConstraint("id", name=op.f(f"{table}_pk")),
    )


def create_owned(table: str, *columns: sa.schema.SchemaItem) -> None:
    create(
        table,
        sa.Column("workspace_id", sa.Uuid(), sa.ForeignKey("workspaces.id"), nullable=False),
        sa.Column("owner_id", sa.Uuid(), sa.ForeignKey("users.id"), nullable=False),
        *columns,
    )
