"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

from skyfleet.store.migrations.new_tables import create, create_owned

revision = "0001"
down_revision = None


def upgrade() -> None:
    create(
        "deployment",
        sa.Column("sealed_trust", sa.Text(), nullable=False),
    )
    op.create_index("one_deployment", "deployment", [sa.literal_column("(true)")], unique=True)

    create(
        "replicas",
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )

    create(
        "users",
        sa.Column("name", sa.Text(), nullable=False),
        sa.UniqueConstraint("name", name=op.f("users_name_unique")),
    )

    create(
        "workspaces",
        sa.Column("name", sa.Text(), nullable=False),
        sa.UniqueConstraint("name", name=op.f("workspaces_name_unique")),
    )

    create_owned(
        "accounts",
        sa.Column("provider", sa.Text(), nullable=False),
        sa.Column("sealed_config", sa.Text(), nullable=False),
        sa.Column("watcher_id", sa.Uuid(), nullable=True),
        sa.ForeignKeyConstraint(
            ["watcher_id"], ["replicas.id"], name=op.f("accounts_watcher_id_fk"), ondelete="SET NULL"
        ),
    )
    op.create_index("one_account_per_provider", "accounts", ["workspace_id", "provider"], unique=True)

    create_owned(
        "recent_shortages",
        sa.Column("shortage", JSONB(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("shortages_by_expiry", "recent_shortages", ["expires_at"])

    create_owned(
        "tokens",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.UniqueConstraint("sha256", name=op.f("tokens_sha256_unique")),
    )

    create_owned(
        "uploads",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
    )
    op.create_index("one_upload_per_digest", "uploads", ["workspace_id", "digest"], unique=True)

    create_owned(
        "clusters",
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("num_nodes", sa.Integer(), nullable=False),
        sa.Column("sealed_trust", sa.Text(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("activity", sa.String(32), nullable=True),
        sa.Column("account_id", sa.Uuid(), nullable=True),
        sa.Column("attempt_id", sa.Uuid(), nullable=True),
        sa.Column("offer", JSONB(), nullable=True),
        sa.Column("autostop", JSONB(), nullable=True),
        sa.Column("autodown_armed", sa.Boolean(), nullable=False),
        sa.Column("provision_request_id", sa.Uuid(), nullable=True),
        sa.Column("last_job_id", sa.Integer(), nullable=False),
        sa.Column("nodes", JSONB(), nullable=False),
        sa.Column(
            "nodes_seen_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("clock_timestamp()"),
            nullable=False,
        ),
        sa.Column("agent", JSONB(), nullable=True),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("status_reason", sa.Text(), nullable=True),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("end_cause", sa.String(32), nullable=True),
        sa.Column("end_unreported", sa.Boolean(), nullable=False),
        sa.Column("ssh_host_key", sa.Text(), nullable=False),
        sa.Column("ports", JSONB(), nullable=False),
        sa.Column("hook_seconds", JSONB(), nullable=False),
        sa.Column("hook_logs", JSONB(), nullable=False),
        sa.Column("needs_line", sa.Boolean(), nullable=False),
        sa.Column("line_owner_id", sa.Uuid(), nullable=True),
        sa.Column("line_epoch", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"], name=op.f("clusters_account_id_fk")),
        sa.ForeignKeyConstraint(
            ["line_owner_id"], ["replicas.id"], name=op.f("clusters_line_owner_id_fk"), ondelete="SET NULL"
        ),
    )
    op.create_index("clusters_by_name", "clusters", ["workspace_id", "name", "seq"])
    op.create_index("lines", "clusters", ["line_owner_id"], postgresql_where="needs_line")
    op.create_index("live_clusters", "clusters", ["workspace_id", "seq"], postgresql_where="ended_at IS NULL")
    op.create_index(
        "live_clusters_by_account", "clusters", ["account_id"], postgresql_where="ended_at IS NULL"
    )
    op.create_index(
        "one_live_cluster_per_name",
        "clusters",
        ["workspace_id", "name"],
        unique=True,
        postgresql_where="ended_at IS NULL",
    )
    op.create_index("unreported_ends", "clusters", ["workspace_id"], postgresql_where="end_unreported")

    create_owned(
        "attempts",
        sa.Column("cluster_id", sa.Uuid(), nullable=False),
        sa.Column("account_id", sa.Uuid(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("offer", JSONB(), nullable=False),
        sa.Column("resources", JSONB(), nullable=False),
        sa.Column("sealed_settings", sa.Text(), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("released", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"], name=op.f("attempts_account_id_fk")),
        sa.ForeignKeyConstraint(["cluster_id"], ["clusters.id"], name=op.f("attempts_cluster_id_fk")),
    )
    op.create_index(
        "one_open_attempt_per_cluster",
        "attempts",
        ["cluster_id"],
        unique=True,
        postgresql_where="finished_at IS NULL",
    )
    op.create_index(
        "unreleased_attempts",
        "attempts",
        ["account_id", "scope", "finished_at"],
        postgresql_where="NOT released",
    )
    op.create_index("attempts_by_end", "attempts", ["finished_at"])

    create_owned(
        "cluster_events",
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("cluster_id", sa.Uuid(), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("message", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["cluster_id"], ["clusters.id"], name=op.f("cluster_events_cluster_id_fk")),
    )
    op.create_index("events_by_cluster", "cluster_events", ["cluster_id", "seq"])

    create_owned(
        "commands",
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("kind", sa.String(32), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("cluster_name", sa.Text(), nullable=True),
        sa.Column("body", JSONB(), nullable=False),
        sa.Column("sealed_secrets", sa.Text(), nullable=True),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("traceparent", sa.Text(), nullable=True),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("cancel_requested", sa.Boolean(), nullable=False),
        sa.Column("claim", sa.Integer(), nullable=False),
        sa.Column("step", sa.Text(), nullable=True),
        sa.Column("notes", JSONB(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("errors", sa.Integer(), nullable=False),
        sa.Column("outcome", sa.String(32), nullable=True),
        sa.Column("due_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column(
            "published_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.Column("cluster_id", sa.Uuid(), nullable=True),
        sa.Column("last_message", sa.Text(), nullable=True),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("result", JSONB(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("error_kind", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["cluster_id"], ["clusters.id"], name=op.f("commands_cluster_id_fk")),
    )
    op.create_index("commands_by_workspace", "commands", ["workspace_id", "seq"])
    op.create_index(
        "one_command_per_key", "commands", ["workspace_id", "owner_id", "idempotency_key"], unique=True
    )
    op.create_index(
        "one_started_command_per_lane",
        "commands",
        ["lane"],
        unique=True,
        postgresql_where="status IN ('RUNNING', 'WAITING')",
    )
    op.create_index(
        "unfinished_by_cluster", "commands", ["cluster_id"], postgresql_where="finished_at IS NULL"
    )
    op.create_index("unfinished_by_lane", "commands", ["lane", "seq"], postgresql_where="finished_at IS NULL")
    op.create_index(
        "unfinished_by_queue", "commands", ["queue", "due_at"], postgresql_where="finished_at IS NULL"
    )

    create_owned(
        "command_messages",
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("command_id", sa.Uuid(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["command_id"], ["commands.id"], name=op.f("command_messages_command_id_fk")),
    )
    op.create_index("messages_by_command", "command_messages", ["command_id", "seq"])

    create_owned(
        "jobs",
        sa.Column("cluster_id", sa.Uuid(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("command_id", sa.Uuid(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("num_nodes", sa.Integer(), nullable=False),
        sa.Column("accelerators", JSONB(), nullable=False),
        sa.Column("cancel_requested", sa.Boolean(), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("exit_codes", JSONB(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("settled", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["cluster_id"], ["clusters.id"], name=op.f("jobs_cluster_id_fk")),
        sa.ForeignKeyConstraint(["command_id"], ["commands.id"], name=op.f("jobs_command_id_fk")),
        sa.UniqueConstraint("command_id", name=op.f("jobs_command_id_unique")),
    )
    op.create_index("one_job_per_number", "jobs", ["cluster_id", "number"], unique=True)
    op.create_index("unsettled_jobs", "jobs", ["cluster_id"], postgresql_where="NOT settled")

    create_owned(
        "log_segments",
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("job_id", sa.Uuid(), nullable=False),
        sa.Column("stream", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("offset", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("blob_key", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("log_segments_job_id_fk")),
    )
    op.create_index("one_segment_per_offset", "log_segments", ["job_id", "stream", "offset"], unique=True)
    op.create_index("segments_by_job", "log_segments", ["job_id", "seq"])
