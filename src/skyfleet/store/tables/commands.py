"""Commands, and what they say as they go."""

from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import BigInteger, ForeignKey, Identity, Index, func
from sqlalchemy.orm import Mapped, mapped_column

from skyfleet.schemas.requests import RequestKind, RequestStatus, Result
from skyfleet.store.columns import Versioned, words
from skyfleet.store.tables.base import Base, Owned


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
    # It may act on what is a colleague's.
    any_owner: Mapped[bool] = mapped_column(server_default="false")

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
    service_id: Mapped[UUID | None] = mapped_column(ForeignKey("services.id"))
    last_message: Mapped[str | None]

    finished_at: Mapped[datetime | None]
    result: Mapped[Result | None] = mapped_column(Versioned(Result))
    error: Mapped[str | None]
    error_kind: Mapped[str | None]

    @property
    def is_managed(self) -> bool:
        """A controller filed it, for a request that has been vetted."""
        return bool(self.managed_job_id or self.service_id)


class CommandMessage(Owned, Base):
    __tablename__ = "command_messages"
    __table_args__ = (Index("messages_by_command", "command_id", "seq"),)

    # Ordered within a command, because each is added under the command's row lock.
    seq: Mapped[int] = mapped_column(BigInteger, Identity())
    command_id: Mapped[UUID] = mapped_column(ForeignKey("commands.id"))
    text: Mapped[str]
