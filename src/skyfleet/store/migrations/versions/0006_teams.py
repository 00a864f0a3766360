"""Roles, scoped tokens, secrets, quotas, events, webhooks and the audit log."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from skyfleet.store.migrations.new_tables import create, create_owned

revision = "0006"
down_revision = "0005"

TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    _identity()
    _limits()
    _events()


def _identity() -> None:
    _add(
        "users",
        sa.Column("is_server_admin", sa.Boolean(), nullable=False, server_default="false"),
        sa.Column("is_disabled", sa.Boolean(), nullable=False, server_default="false"),
        sa.Column("subject", sa.Text(), unique=True),
        sa.Column("groups", ARRAY(sa.Text()), nullable=False, server_default="{}"),
        sa.Column("groups_expire_at", TIME),
    )
    _add(
        "workspaces",
        sa.Column("config", JSONB()),
        sa.Column("last_event", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("is_removed", sa.Boolean(), nullable=False, server_default="false"),
    )
    create_owned(
        "members",
        sa.Column("user_id", sa.Uuid()),
        sa.Column("group_name", sa.Text()),
        sa.Column("role", sa.String(32), nullable=False),
    )
    op.create_index("one_role_per_user", "members", ["workspace_id", "user_id"], unique=True)
    op.create_index("one_role_per_group", "members", ["workspace_id", "group_name"], unique=True)
    _add(
        "tokens",
        _seq(),
        sa.Column("name", sa.Text(), nullable=False, server_default="init"),
        sa.Column("role", sa.String(32)),
        sa.Column("expires_at", TIME),
        sa.Column("used_at", TIME),
        sa.Column("cluster_id", sa.Uuid(), sa.ForeignKey("clusters.id")),
    )
    op.alter_column("tokens", "name", server_default=None)
    op.alter_column("tokens", "workspace_id", nullable=True)
    op.create_index("tokens_by_owner", "tokens", ["owner_id", "seq"])
    op.create_index("tokens_by_cluster", "tokens", ["cluster_id"], postgresql_where="cluster_id IS NOT NULL")
    # A token could do anything in its workspace, and the first was that of whoever set the server up.
    op.execute("""
        INSERT INTO members (id, created_at, workspace_id, owner_id, user_id, role)
        SELECT gen_random_uuid(), min(created_at), workspace_id, owner_id, owner_id, 'admin'
        FROM tokens GROUP BY workspace_id, owner_id
    """)
    op.execute("""
        WITH first AS (
            UPDATE tokens SET workspace_id = NULL
            WHERE id = (SELECT id FROM tokens ORDER BY created_at LIMIT 1) RETURNING owner_id
        ) UPDATE users SET is_server_admin = true WHERE id IN (SELECT owner_id FROM first)
    """)
    _add("commands", sa.Column("any_owner", sa.Boolean(), nullable=False, server_default="false"))
    create(
        "secrets",
        sa.Column("holder_id", sa.Uuid(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("name", "sealed_value", "set_by")),
        sa.Column("set_at", TIME, nullable=False, server_default=sa.func.now()),
    )
    op.create_index("one_secret_per_name", "secrets", ["holder_id", "name"], unique=True)
    create(
        "audit_records",
        _seq(),
        sa.Column("workspace_id", sa.Uuid(), sa.ForeignKey("workspaces.id")),
        sa.Column("user_id", sa.Uuid(), sa.ForeignKey("users.id")),
        sa.Column("token_id", sa.Uuid()),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("action", "target")),
        *(sa.Column(name, sa.Text()) for name in ("address", "detail")),
        sa.Column("is_allowed", sa.Boolean(), nullable=False),
    )
    op.create_index("audit_by_workspace", "audit_records", ["workspace_id", "seq"])
    op.create_index("audit_in_order", "audit_records", ["seq"])
    op.create_index("audit_by_time", "audit_records", ["created_at"])


def _limits() -> None:
    create_owned(
        "quotas", sa.Column("holder", sa.Text(), nullable=False), sa.Column("quota", JSONB(), nullable=False)
    )
    op.create_index("one_quota_per_holder", "quotas", ["workspace_id", "holder"], unique=True)
    _add("attempts", sa.Column("held_nodes", sa.Integer(), nullable=False, server_default="0"))
    op.execute("""
        UPDATE attempts SET held_nodes = num_nodes FROM clusters
        WHERE clusters.attempt_id = attempts.id AND NOT released AND status <> 'STOPPED'
    """)
    by_owner = ["workspace_id", "owner_id", "seq"]
    op.create_index("live_clusters_by_owner", "clusters", by_owner, postgresql_where="ended_at IS NULL")
    op.create_index("held_attempts", "attempts", ["workspace_id"], postgresql_where="NOT released")
    _add("waitlists", sa.Column("claim", JSONB()))
    _add("managed_attempts", sa.Column("preempted_for", sa.Uuid()))
    op.create_index(
        "preempted_attempts",
        "managed_attempts",
        ["preempted_for"],
        postgresql_where="preempted_for IS NOT NULL",
    )


def _events() -> None:
    create_owned(
        "events",
        _seq(),
        sa.Column("number", sa.BigInteger()),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("data", JSONB(), nullable=False),
    )
    op.create_index("one_event_per_number", "events", ["workspace_id", "number"], unique=True)
    op.create_index("unnumbered_events", "events", ["seq"], postgresql_where="number IS NULL")
    op.create_index("events_by_time", "events", ["created_at"])
    create_owned(
        "webhooks",
        *(
            sa.Column(name, sa.Text(), nullable=False)
            for name in ("name", "host", "sealed_url", "sealed_secret")
        ),
        sa.Column("types", JSONB(), nullable=False),
        sa.Column("is_disabled", sa.Boolean(), nullable=False),
    )
    op.create_index("one_webhook_per_name", "webhooks", ["workspace_id", "name"], unique=True)
    create_owned(
        "deliveries",
        _seq(),
        sa.Column("webhook_id", sa.Uuid(), sa.ForeignKey("webhooks.id", ondelete="CASCADE"), nullable=False),
        sa.Column("event_id", sa.Uuid(), sa.ForeignKey("events.id", ondelete="CASCADE"), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("tries", JSONB(), nullable=False),
        sa.Column("next_try_at", TIME),
    )
    op.create_index("deliveries_by_webhook", "deliveries", ["webhook_id", "seq"])
    op.create_index("deliveries_by_event", "deliveries", ["event_id"])
    op.create_index(
        "due_deliveries",
        "deliveries",
        ["webhook_id", "next_try_at"],
        postgresql_where="next_try_at IS NOT NULL",
    )


def _seq() -> sa.Column[int]:
    return sa.Column("seq", sa.BigInteger(), sa.Identity(), nullable=False)


def _add(table: str, *columns: sa.Column) -> None:  # type: ignore[type-arg]
    for column in columns:
        op.add_column(table, column)
