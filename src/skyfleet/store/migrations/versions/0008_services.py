"""Services and pools."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

from skyfleet.store.migrations.new_tables import create, create_owned

revision, down_revision = "0008", "0007"

MOMENT = sa.DateTime(timezone=True)
LIVE = "ended_at IS NULL"


def upgrade() -> None:
    _add_services()
    _add_balancers()
    for table, column, target in (
        ("clusters", "service_id", "services"),
        ("commands", "service_id", "services"),
        ("submissions", "pool_id", "services"),
        ("jobs", "managed_job_id", "managed_jobs"),
    ):
        op.add_column(table, sa.Column(column, sa.Uuid(), sa.ForeignKey(f"{target}.id")))
    op.add_column("submissions", sa.Column("pool", sa.Text()))
    op.add_column("managed_attempts", sa.Column("pool_id", sa.Uuid()))
    op.add_column("job_events", sa.Column("cluster_job_id", sa.Integer(), server_default="1", nullable=False))
    op.create_index(
        "clusters_by_service",
        "clusters",
        ["service_id", "ended_at"],
        postgresql_where="service_id IS NOT NULL",
    )
    op.create_index(
        "runs_of_managed_jobs", "jobs", ["managed_job_id"], postgresql_where="managed_job_id IS NOT NULL"
    )
    op.create_index(
        "attempts_in_pools",
        "managed_attempts",
        ["pool_id", "phase", sa.text("priority DESC"), "job_number"],
        postgresql_where="pool_id IS NOT NULL AND phase <> 'ended'",
    )


def _add_services() -> None:
    create_owned(
        "services",
        sa.Column("seq", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("is_pool", sa.Boolean(), nullable=False),
        sa.Column("port", sa.Integer()),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("state", JSONB(), nullable=False),
        sa.Column("status", sa.String(32), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("is_ending", sa.Boolean(), nullable=False),
        sa.Column("purge", sa.Boolean(), nullable=False),
        sa.Column("ended_at", MOMENT),
        sa.Column("heeds_load", sa.Boolean(), nullable=False),
        sa.Column("timer_at", MOMENT),
    )
    names = ["workspace_id", "is_pool", "name"]
    op.create_index("one_live_service_per_name", "services", names, unique=True, postgresql_where=LIVE)
    op.create_index("one_live_service_per_port", "services", ["port"], unique=True, postgresql_where=LIVE)
    _create_part(
        "service_versions",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("mode", sa.String(32), nullable=False),
        sa.Column("body", JSONB(), nullable=False),
        sa.Column("resources", sa.Text(), nullable=False),
        sa.Column("offers", JSONB(), nullable=False),
        sa.Column("pool", JSONB()),
        sa.Column("sealed_service", sa.Text()),
        sa.Column("sealed_secrets", sa.Text()),
        sa.Column("was_rolled_out", sa.Boolean(), nullable=False),
    )
    op.create_index("one_version_per_number", "service_versions", ["service_id", "number"], unique=True)
    _create_part(
        "service_replicas",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("state", JSONB(), nullable=False),
        sa.Column("cluster_name", sa.Text(), nullable=False),
        sa.Column("command_id", sa.Uuid(), nullable=False),
        sa.Column("cluster_id", sa.Uuid(), sa.ForeignKey("clusters.id")),
        sa.Column("port", sa.Integer()),
        sa.Column("ended_at", MOMENT),
    )
    op.create_index("one_replica_per_number", "service_replicas", ["service_id", "number"], unique=True)
    op.create_index("live_replicas", "service_replicas", ["service_id"], postgresql_where=LIVE)
    _create_part(
        "service_events",
        sa.Column("seq", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("source", sa.String(32), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
    )
    op.create_index("events_by_service", "service_events", ["service_id", "source", "seq"])


def _add_balancers() -> None:
    create("balancers", sa.Column("expires_at", MOMENT, nullable=False))
    _create_part(
        "balancer_reports",
        sa.Column(
            "balancer_id", sa.Uuid(), sa.ForeignKey("balancers.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("report", JSONB(), nullable=False),
    )
    op.create_index("one_report_per_balancer", "balancer_reports", ["service_id", "balancer_id"], unique=True)


def _create_part(table: str, *columns: sa.schema.SchemaItem) -> None:
    create_owned(
        table, sa.Column("service_id", sa.Uuid(), sa.ForeignKey("services.id"), nullable=False), *columns
    )
