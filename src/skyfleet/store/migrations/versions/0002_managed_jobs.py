"""Managed jobs."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from skyfleet.store.migrations.new_tables import create_owned

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    create_owned(
        "submissions",
        sa.Column("first_number", sa.Integer(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("is_sweep", sa.Boolean(), nullable=False),
        sa.Column("is_group", sa.Boolean(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("max_parallel", sa.Integer(), nullable=True),
        sa.Column("labels", JSONB(), nullable=False),
        sa.Column("outlines", JSONB(), nullable=False),
        sa.Column("body", JSONB(), nullable=False),
        sa.Column("waitlist_ids", JSONB(), nullable=False),
        sa.Column("together_in", JSONB(), nullable=False),
        sa.Column("sealed_secrets", sa.Text(), nullable=True),
        sa.Column("traceparent", sa.Text(), nullable=True),
    )
    op.create_index("sweeps", "submissions", ["workspace_id", "first_number"], postgresql_where="is_sweep")
    create_owned(
        "waitlists",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("supplies", ARRAY(sa.Text()), nullable=False),
        sa.Column("streak", sa.Integer(), nullable=False),
        sa.Column("freed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("waiting", JSONB(), nullable=True),
    )
    op.create_index("one_waitlist_per_key", "waitlists", ["workspace_id", "key"], unique=True)
    create_owned(
        "wakes",
        sa.Column("task", sa.Text(), nullable=False),
        sa.Column("subject_id", sa.Uuid(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("publish_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("wakes_by_subject", "wakes", ["subject_id"])
    op.create_index("wakes_by_time", "wakes", ["publish_at"])
    create_owned(
        "managed_jobs",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("submission_id", sa.Uuid(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("in_sweep", sa.Boolean(), nullable=False),
        sa.Column("parameters", JSONB(), nullable=False),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.Column("cancel_requested", sa.Boolean(), nullable=False),
        sa.Column("tasks", JSONB(), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("logs_expired", sa.Boolean(), nullable=False),
        sa.Column("infra", sa.Text(), nullable=True),
        sa.Column("recoveries", sa.Integer(), nullable=False),
        sa.Column("cost", sa.Double(), nullable=False),
        sa.Column("timer_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submissions.id"], name=op.f("managed_jobs_submission_id_fk")
        ),
    )
    op.create_index(
        "held_jobs", "managed_jobs", ["workspace_id", "submission_id", "number"], postgresql_where="held"
    )
    op.create_index(
        "jobs_outside_sweeps", "managed_jobs", ["workspace_id", "number"], postgresql_where="NOT in_sweep"
    )
    op.create_index("jobs_with_logs", "managed_jobs", ["ended_at"], postgresql_where="NOT logs_expired")
    op.create_index("managed_jobs_by_name", "managed_jobs", ["workspace_id", "name", "number"])
    op.create_index("managed_jobs_by_status", "managed_jobs", ["workspace_id", "status", "number"])
    op.create_index("managed_jobs_by_owner", "managed_jobs", ["workspace_id", "owner_id", "number"])
    op.create_index("managed_jobs_by_submission", "managed_jobs", ["submission_id", "ended_at"])
    op.create_index("one_managed_job_per_number", "managed_jobs", ["workspace_id", "number"], unique=True)
    op.create_index(
        "unfinished_managed_jobs",
        "managed_jobs",
        ["workspace_id", "number"],
        postgresql_where="ended_at IS NULL",
    )
    create_owned(
        "job_events",
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("job_id", sa.Uuid(), nullable=False),
        sa.Column("kind", sa.String(32), nullable=False),
        sa.Column("task", sa.Integer(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=True),
        sa.Column("cluster_id", sa.Uuid(), nullable=True),
        sa.Column("message", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["managed_jobs.id"], name=op.f("job_events_job_id_fk")),
    )
    op.create_index("events_by_job", "job_events", ["job_id", "seq"])
    create_owned(
        "managed_attempts",
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("job_id", sa.Uuid(), nullable=False),
        sa.Column("state", JSONB(), nullable=False),
        sa.Column("cluster_name", sa.Text(), nullable=True),
        sa.Column("cluster_id", sa.Uuid(), nullable=True),
        sa.Column("command_id", sa.Uuid(), nullable=True),
        sa.Column("task", sa.Integer(), nullable=False),
        sa.Column("phase", sa.String(32), nullable=False),
        sa.Column("waitlist_id", sa.Uuid(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("job_number", sa.Integer(), nullable=False),
        sa.Column("is_gang", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["cluster_id"], ["clusters.id"], name=op.f("managed_attempts_cluster_id_fk")),
        sa.ForeignKeyConstraint(["command_id"], ["commands.id"], name=op.f("managed_attempts_command_id_fk")),
        sa.ForeignKeyConstraint(["job_id"], ["managed_jobs.id"], name=op.f("managed_attempts_job_id_fk")),
        sa.ForeignKeyConstraint(
            ["waitlist_id"], ["waitlists.id"], name=op.f("managed_attempts_waitlist_id_fk")
        ),
    )
    op.create_index("attempts_by_job", "managed_attempts", ["job_id", "seq"])
    op.create_index(
        "one_open_attempt_per_task",
        "managed_attempts",
        ["job_id", "task"],
        unique=True,
        postgresql_where="phase <> 'ended'",
    )
    op.create_index(
        "queued_attempts",
        "managed_attempts",
        ["waitlist_id", sa.literal_column("priority DESC"), "job_number"],
        postgresql_where="phase = 'queued'",
    )
    op.create_index(
        "seeking_attempts", "managed_attempts", ["workspace_id"], postgresql_where="phase = 'seeking'"
    )
    op.add_column("clusters", sa.Column("managed_job_id", sa.Uuid(), nullable=True))
    op.create_index(
        "clusters_by_managed_job",
        "clusters",
        ["managed_job_id"],
        postgresql_where="managed_job_id IS NOT NULL",
    )
    op.create_foreign_key(
        op.f("clusters_managed_job_id_fk"), "clusters", "managed_jobs", ["managed_job_id"], ["id"]
    )
    op.add_column("commands", sa.Column("managed_job_id", sa.Uuid(), nullable=True))
    op.create_foreign_key(
        op.f("commands_managed_job_id_fk"), "commands", "managed_jobs", ["managed_job_id"], ["id"]
    )
    op.add_column(
        "workspaces", sa.Column("last_managed_job", sa.Integer(), server_default="0", nullable=False)
    )
