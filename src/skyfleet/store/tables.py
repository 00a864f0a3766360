"""The schema. A change here needs a migration in `migrations/versions`."""

import uuid
from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from sqlalchemy import BigInteger, DateTime, ForeignKey, Identity, Index, MetaData, Text, func, text
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import DeclarativeBase, Mapped, declared_attr, mapped_column, relationship

from skyfleet.lifecycle.managed import AttemptState, Phase, TaskState
from skyfleet.lifecycle.reports import AgentReport, Node
from skyfleet.lifecycle.status import Activity
from skyfleet.placement.failover import Shortage
from skyfleet.schemas.clusters import ClusterStatus, EndCause, HookLog
from skyfleet.schemas.jobs import JobStatus
from skyfleet.schemas.managed import EventKind, ManagedJobStatus, Waiting
from skyfleet.schemas.offers import Offer
from skyfleet.schemas.requests import RequestKind, RequestStatus, Result
from skyfleet.store.columns import Versioned, words
from skyfleet.task.resources import Autostop, Resources


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pk",
            "fk": "%(table_name)s_%(column_0_name)s_fk",
            "uq": "%(table_name)s_%(column_0_name)s_unique",
        }
    )
    type_annotation_map = {str: Text, datetime: DateTime(timezone=True)}
    __mapper_args__ = {"eager_defaults": True}


class Identified:
    id: Mapped[UUID] = mapped_column(primary_key=True, default=uuid.uuid4, sort_order=-2)
    created_at: Mapped[datetime] = mapped_column(server_default=func.clock_timestamp(), sort_order=-2)


class Deployment(Identified, Base):
    __tablename__ = "deployment"
    __table_args__ = (Index("one_deployment", text("(true)"), unique=True),)

    # For the services' calls to one another.
    sealed_trust: Mapped[str]


class Workspace(Identified, Base):
    __tablename__ = "workspaces"

    name: Mapped[str] = mapped_column(unique=True)
    last_managed_job: Mapped[int] = mapped_column(server_default="0")


class User(Identified, Base):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(unique=True)


class Replica(Identified, Base):
    """A running status-refresher. What it holds is free to take once this expires."""

    __tablename__ = "replicas"

    address: Mapped[str]
    expires_at: Mapped[datetime]


class Owned(Identified):
    workspace_id: Mapped[UUID] = mapped_column(ForeignKey("workspaces.id"), sort_order=-1)
    owner_id: Mapped[UUID] = mapped_column(ForeignKey("users.id"), sort_order=-1)

    @declared_attr
    def owner(cls) -> Mapped[User]:
        return relationship(lazy="joined", innerjoin=True)

    @property
    def tenancy(self) -> dict[str, UUID]:
        """For a row that belongs with this one."""
        return {"workspace_id": self.workspace_id, "owner_id": self.owner_id}


class Token(Owned, Base):
    __tablename__ = "tokens"

    sha256: Mapped[str] = mapped_column(unique=True)


class Account(Owned, Base):
    """A provider as one workspace may use it."""

    __tablename__ = "accounts"
    __table_args__ = (Index("one_account_per_provider", "workspace_id", "provider", unique=True),)

    provider: Mapped[str]
    sealed_config: Mapped[str]
    watcher_id: Mapped[UUID | None] = mapped_column(ForeignKey("replicas.id", ondelete="SET NULL"))


class Upload(Owned, Base):
    __tablename__ = "uploads"
    __table_args__ = (Index("one_upload_per_digest", "workspace_id", "digest", unique=True),)

    digest: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)


class Cluster(Owned, Base):
    __tablename__ = "clusters"
    __table_args__ = (
        Index(
            "one_live_cluster_per_name",
            "workspace_id",
            "name",
            unique=True,
            postgresql_where="ended_at IS NULL",
        ),
        Index("clusters_by_name", "workspace_id", "name", "seq"),
        Index("live_clusters", "workspace_id", "seq", postgresql_where="ended_at IS NULL"),
        Index("live_clusters_by_account", "account_id", postgresql_where="ended_at IS NULL"),
        Index("unreported_ends", "workspace_id", postgresql_where="end_unreported"),
        Index("lines", "line_owner_id", postgresql_where="needs_line"),
        Index("clusters_by_managed_job", "managed_job_id", postgresql_where="managed_job_id IS NOT NULL"),
    )

    seq: Mapped[int] = mapped_column(BigInteger, Identity())
    name: Mapped[str]
    num_nodes: Mapped[int]
    sealed_trust: Mapped[str] = mapped_column(deferred=True)
    ssh_host_key: Mapped[str]

    # Intent, written by the command that holds the epoch.
    epoch: Mapped[int] = mapped_column(BigInteger, default=0)
    activity: Mapped[Activity | None] = mapped_column(words(Activity))
    account_id: Mapped[UUID | None] = mapped_column(ForeignKey("accounts.id"))
    attempt_id: Mapped[UUID | None]
    offer: Mapped[Offer | None] = mapped_column(Versioned(Offer))
    autostop: Mapped[Autostop | None] = mapped_column(Versioned(Autostop))
    # The running head has been told to autodown, so its powering off means the end.
    autodown_armed: Mapped[bool] = mapped_column(default=False)
    ports: Mapped[list[str]] = mapped_column(Versioned(list[str]), default=list)
    # For each event that has hooks, the longest that they may take.
    hook_seconds: Mapped[dict[str, int]] = mapped_column(Versioned(dict[str, int]), default=dict)
    hook_logs: Mapped[list[HookLog]] = mapped_column(Versioned(list[HookLog]), default=list, deferred=True)
    provision_request_id: Mapped[UUID | None]
    last_job_id: Mapped[int] = mapped_column(default=0)
    managed_job_id: Mapped[UUID | None] = mapped_column(ForeignKey("managed_jobs.id"))

    # Reports, and what follows from them.
    nodes: Mapped[list[Node]] = mapped_column(Versioned(list[Node]), default=list)
    nodes_seen_at: Mapped[datetime] = mapped_column(server_default=func.clock_timestamp())
    agent: Mapped[AgentReport | None] = mapped_column(Versioned(AgentReport))
    status: Mapped[ClusterStatus] = mapped_column(words(ClusterStatus), default=ClusterStatus.INIT)
    status_reason: Mapped[str | None]
    ended_at: Mapped[datetime | None]
    end_cause: Mapped[EndCause | None] = mapped_column(words(EndCause))
    # It ended without being asked to, and no refresh has said so yet.
    end_unreported: Mapped[bool] = mapped_column(default=False)

    # The lease on the connection to its head agent.
    needs_line: Mapped[bool] = mapped_column(default=False)
    line_owner_id: Mapped[UUID | None] = mapped_column(ForeignKey("replicas.id", ondelete="SET NULL"))
    line_epoch: Mapped[int] = mapped_column(BigInteger, default=0)


class Attempt(Owned, Base):
    """One try at getting a cluster's machines. Its id is their idempotency token and their tag."""

    __tablename__ = "attempts"
    __table_args__ = (
        Index(
            "one_open_attempt_per_cluster", "cluster_id", unique=True, postgresql_where="finished_at IS NULL"
        ),
        Index("unreleased_attempts", "account_id", "scope", "finished_at", postgresql_where="NOT released"),
        Index("attempts_by_end", "finished_at"),
    )

    cluster_id: Mapped[UUID] = mapped_column(ForeignKey("clusters.id"))
    account_id: Mapped[UUID] = mapped_column(ForeignKey("accounts.id"))
    # The part of the account that one listing covers, such as a context and a namespace.
    scope: Mapped[str] = mapped_column(default="")
    offer: Mapped[Offer] = mapped_column(Versioned(Offer))
    # With the offer, all that the provider is told, so that a repeated call is the same call.
    resources: Mapped[Resources] = mapped_column(Versioned(Resources))
    sealed_settings: Mapped[str]
    # From here on, its machines are the reaper's.
    finished_at: Mapped[datetime | None]
    # The provider has accepted a call to terminate it.
    released: Mapped[bool] = mapped_column(default=False)


class RecentShortage(Owned, Base):
    __tablename__ = "recent_shortages"
    __table_args__ = (Index("shortages_by_expiry", "expires_at"),)

    shortage: Mapped[Shortage] = mapped_column(Versioned(Shortage))
    expires_at: Mapped[datetime]


class ClusterEvent(Owned, Base):
    __tablename__ = "cluster_events"
    __table_args__ = (Index("events_by_cluster", "cluster_id", "seq"),)

    # Ordered within a cluster, because each is added under the cluster's row lock.
    seq: Mapped[int] = mapped_column(BigInteger, Identity())
    cluster_id: Mapped[UUID] = mapped_column(ForeignKey("clusters.id"))
    status: Mapped[ClusterStatus] = mapped_column(words(ClusterStatus))
    message: Mapped[str | None]


class Command(Owned, Base):
    """What the API calls a request."""

    __tablename__ = "commands"
    __table_args__ = (
        Index("one_command_per_key", "workspace_id", "owner_id", "idempotency_key", unique=True),
        Index(
            "one_started_command_per_lane",
            "lane",
            unique=True,
            postgresql_where="status IN ('RUNNING', 'WAITING')",
        ),
        Index("unfinished_by_lane", "lane", "seq", postgresql_where="finished_at IS NULL"),
        Index("unfinished_by_cluster", "cluster_id", postgresql_where="finished_at IS NULL"),
        Index("unfinished_by_queue", "queue", "due_at", postgresql_where="finished_at IS NULL"),
        Index("commands_by_workspace", "workspace_id", "seq"),
    )

    seq: Mapped[int] = mapped_column(BigInteger, Identity())
    kind: Mapped[RequestKind] = mapped_column(words(RequestKind))
    queue: Mapped[str]
    # Commands that share a lane run one at a time, in order.
    lane: Mapped[str]
    cluster_name: Mapped[str | None]
    body: Mapped[dict[str, Any]] = mapped_column(Versioned(dict[str, Any]), deferred=True)
    sealed_secrets: Mapped[str | None]
    idempotency_key: Mapped[str | None]
    fingerprint: Mapped[str | None]
    traceparent: Mapped[str | None]

    status: Mapped[RequestStatus] = mapped_column(words(RequestStatus), default=RequestStatus.PENDING)
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    # Counts the workers that have taken it up; only the last may write.
    claim: Mapped[int] = mapped_column(default=0)
    step: Mapped[str | None]
    # What its steps have learnt, for later steps and for undoing them.
    notes: Mapped[dict[str, Any]] = mapped_column(Versioned(dict[str, Any]), default=dict)
    # The current step's waits, and its errors in a row. Counts, so that downtime uses up neither.
    tries: Mapped[int] = mapped_column(default=0)
    errors: Mapped[int] = mapped_column(default=0)
    # Set when it has failed or been cancelled, and is being undone.
    outcome: Mapped[RequestStatus | None] = mapped_column(words(RequestStatus))
    due_at: Mapped[datetime] = mapped_column(server_default=func.now())
    published_at: Mapped[datetime] = mapped_column(server_default=func.now())
    cluster_id: Mapped[UUID | None] = mapped_column(ForeignKey("clusters.id"))
    managed_job_id: Mapped[UUID | None] = mapped_column(ForeignKey("managed_jobs.id"))
    last_message: Mapped[str | None]

    finished_at: Mapped[datetime | None]
    result: Mapped[Result | None] = mapped_column(Versioned(Result))
    error: Mapped[str | None]
    error_kind: Mapped[str | None]


class CommandMessage(Owned, Base):
    __tablename__ = "command_messages"
    __table_args__ = (Index("messages_by_command", "command_id", "seq"),)

    # Ordered within a command, because each is added under the command's row lock.
    seq: Mapped[int] = mapped_column(BigInteger, Identity())
    command_id: Mapped[UUID] = mapped_column(ForeignKey("commands.id"))
    text: Mapped[str]


class Job(Owned, Base):
    """One attempt at running a task on a cluster."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index("one_job_per_number", "cluster_id", "number", unique=True),
        Index("unsettled_jobs", "cluster_id", postgresql_where="NOT settled"),
    )

    cluster_id: Mapped[UUID] = mapped_column(ForeignKey("clusters.id"))
    number: Mapped[int]
    command_id: Mapped[UUID] = mapped_column(ForeignKey("commands.id"), unique=True)
    name: Mapped[str | None]
    num_nodes: Mapped[int]
    accelerators: Mapped[dict[str, float]] = mapped_column(Versioned(dict[str, float]))
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    status: Mapped[JobStatus] = mapped_column(words(JobStatus), default=JobStatus.INIT)
    reason: Mapped[str | None]
    exit_codes: Mapped[list[int | None]] = mapped_column(Versioned(list[int | None]), default=list)
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]
    # The agent's last word and all of the logs are stored. Until then a final status is our inference.
    settled: Mapped[bool] = mapped_column(default=False)


class LogSegment(Owned, Base):
    __tablename__ = "log_segments"
    __table_args__ = (
        Index("one_segment_per_offset", "job_id", "stream", "offset", unique=True),
        Index("segments_by_job", "job_id", "seq"),
    )

    # Ordered within a job, because each is added under the cluster's row lock.
    seq: Mapped[int] = mapped_column(BigInteger, Identity())
    job_id: Mapped[UUID] = mapped_column(ForeignKey("jobs.id"))
    stream: Mapped[str]
    label: Mapped[str]
    offset: Mapped[int] = mapped_column(BigInteger)
    size: Mapped[int]
    blob_key: Mapped[str]


class TaskOutline(BaseModel):
    """What a listing shows of a task, so that it need not read the request."""

    name: str
    resources: str
    depends_on: list[int]
    is_primary: bool


class Submission(Owned, Base):
    """One `jobs launch`: what its job, or all of its sweep's jobs, have in common."""

    __tablename__ = "submissions"
    __table_args__ = (Index("sweeps", "workspace_id", "first_number", postgresql_where="is_sweep"),)

    first_number: Mapped[int]
    size: Mapped[int]
    is_sweep: Mapped[bool]
    is_group: Mapped[bool]
    name: Mapped[str]
    priority: Mapped[int]
    max_parallel: Mapped[int | None]
    labels: Mapped[dict[str, str]] = mapped_column(Versioned(dict[str, str]))
    outlines: Mapped[list[TaskOutline]] = mapped_column(Versioned(list[TaskOutline]))
    body: Mapped[dict[str, Any]] = mapped_column(Versioned(dict[str, Any]), deferred=True)
    # For each task.
    waitlist_ids: Mapped[list[UUID]] = mapped_column(Versioned(list[UUID]), deferred=True)
    # For a group whose tasks must reach one another: an offer in each region that fits them all.
    together_in: Mapped[list[Offer]] = mapped_column(Versioned(list[Offer]), deferred=True)
    sealed_secrets: Mapped[str | None] = mapped_column(deferred=True)
    traceparent: Mapped[str | None]


class ManagedJob(Owned, Base):
    """Whoever changes it, or its attempts or events, holds its row's lock."""

    __tablename__ = "managed_jobs"
    __table_args__ = (
        Index("one_managed_job_per_number", "workspace_id", "number", unique=True),
        Index("managed_jobs_by_owner", "workspace_id", "owner_id", "number"),
        Index("managed_jobs_by_name", "workspace_id", "name", "number"),
        Index("managed_jobs_by_submission", "submission_id", "ended_at"),
        Index("jobs_outside_sweeps", "workspace_id", "number", postgresql_where="NOT in_sweep"),
        Index("unfinished_managed_jobs", "workspace_id", "number", postgresql_where="ended_at IS NULL"),
        Index("held_jobs", "workspace_id", "submission_id", "number", postgresql_where="held"),
        Index("jobs_with_logs", "ended_at", postgresql_where="NOT logs_expired"),
    )

    number: Mapped[int]
    submission_id: Mapped[UUID] = mapped_column(ForeignKey("submissions.id"))
    name: Mapped[str]
    in_sweep: Mapped[bool]
    parameters: Mapped[dict[str, str]] = mapped_column(Versioned(dict[str, str]))
    # Its sweep has `max_parallel` others under way.
    held: Mapped[bool]
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    tasks: Mapped[list[TaskState]] = mapped_column(Versioned(list[TaskState]))
    status: Mapped[ManagedJobStatus] = mapped_column(words(ManagedJobStatus))
    reason: Mapped[str | None]
    ended_at: Mapped[datetime | None]
    logs_expired: Mapped[bool] = mapped_column(default=False)
    # These follow from `tasks`, for filters and sums.
    infra: Mapped[str | None]
    recoveries: Mapped[int] = mapped_column(default=0)
    cost: Mapped[float] = mapped_column(default=0)
    # The latest time limit or pause that a wake has been stored for.
    timer_at: Mapped[datetime | None]


class Waitlist(Owned, Base):
    """The attempts in a workspace that could use just the same kinds of machine."""

    __tablename__ = "waitlists"
    __table_args__ = (Index("one_waitlist_per_key", "workspace_id", "key", unique=True),)

    key: Mapped[str]
    supplies: Mapped[list[str]] = mapped_column(ARRAY(Text))
    # Grants in a row for which nobody had to wait.
    streak: Mapped[int] = mapped_column(default=0)
    freed_at: Mapped[datetime | None]
    waiting: Mapped[Waiting | None] = mapped_column(Versioned(Waiting))


class ManagedAttempt(Owned, Base):
    __tablename__ = "managed_attempts"
    __table_args__ = (
        Index("attempts_by_job", "job_id", "seq"),
        Index(
            "one_open_attempt_per_task", "job_id", "task", unique=True, postgresql_where="phase <> 'ended'"
        ),
        Index(
            "queued_attempts",
            "waitlist_id",
            text("priority DESC"),
            "job_number",
            postgresql_where="phase = 'queued'",
        ),
        Index("seeking_attempts", "workspace_id", postgresql_where="phase = 'seeking'"),
    )

    seq: Mapped[int] = mapped_column(BigInteger, Identity())
    job_id: Mapped[UUID] = mapped_column(ForeignKey("managed_jobs.id"))
    state: Mapped[AttemptState] = mapped_column(Versioned(AttemptState))
    # Of its latest launch.
    cluster_name: Mapped[str | None]
    cluster_id: Mapped[UUID | None] = mapped_column(ForeignKey("clusters.id"))
    command_id: Mapped[UUID | None] = mapped_column(ForeignKey("commands.id"))
    # For admission.
    task: Mapped[int]
    phase: Mapped[Phase] = mapped_column(words(Phase))
    waitlist_id: Mapped[UUID] = mapped_column(ForeignKey("waitlists.id"))
    priority: Mapped[int]
    job_number: Mapped[int]
    is_gang: Mapped[bool]


class JobEvent(Owned, Base):
    __tablename__ = "job_events"
    __table_args__ = (Index("events_by_job", "job_id", "seq"),)

    seq: Mapped[int] = mapped_column(BigInteger, Identity())
    job_id: Mapped[UUID] = mapped_column(ForeignKey("managed_jobs.id"))
    kind: Mapped[EventKind] = mapped_column(words(EventKind))
    task: Mapped[int | None]
    attempt: Mapped[int | None]
    cluster_id: Mapped[UUID | None]
    message: Mapped[str]


class Wake(Owned, Base):
    """A reason for the jobs controller to look at a job, or at a workspace's admission."""

    __tablename__ = "wakes"
    __table_args__ = (Index("wakes_by_subject", "subject_id"), Index("wakes_by_time", "publish_at"))

    task: Mapped[str]
    subject_id: Mapped[UUID]
    due_at: Mapped[datetime] = mapped_column(server_default=func.now())
    publish_at: Mapped[datetime]
