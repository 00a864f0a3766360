"""A workspace's events, the webhooks that carry them, and the audit log."""

import fnmatch
from datetime import datetime
from enum import StrEnum
from typing import Annotated
from uuid import UUID

from pydantic import AfterValidator, AnyHttpUrl, Field, UrlConstraints

from skyfleet.schemas.clusters import ClusterStatus
from skyfleet.schemas.common import Reply
from skyfleet.schemas.identity import Name
from skyfleet.schemas.jobs import JobStatus
from skyfleet.schemas.managed import ManagedJobStatus
from skyfleet.schemas.requests import RequestStatus
from skyfleet.schemas.serving import ServiceStatus
from skyfleet.task.fields import Model

SECRET_PREFIX = "whsec_"


class Subject(StrEnum):
    """An event's type is its subject, a dot, and the subject's new status in lower case."""

    CLUSTER = "cluster"
    CLUSTER_JOB = "cluster_job"
    JOB = "job"
    REQUEST = "request"
    SERVICE = "service"
    POOL = "pool"


_STATUSES = zip(
    Subject,
    (ClusterStatus, JobStatus, ManagedJobStatus, RequestStatus, ServiceStatus, ServiceStatus),
    strict=True,
)
_TYPES = [f"{subject}.{status.lower()}" for subject, statuses in _STATUSES for status in statuses]


def _matching_some(glob: str) -> str:
    if not fnmatch.filter(_TYPES, glob):
        raise ValueError("matches no event's type; write one such as job.failed, or job.*")
    return glob


TypeGlob = Annotated[
    str, Field(pattern=r"^[a-z_.*]{1,64}$", examples=["job.*"]), AfterValidator(_matching_some)
]


class EventData(Reply):
    """Each subject fills in what applies to it."""

    name: str | None = Field(None, description="The subject's name, or a request's kind.")
    reason: str | None = None
    job_id: int | None = None
    cluster: str | None = None
    cluster_id: UUID | None = None
    request_id: UUID | None = None


class Event(Reply):
    id: int = Field(description="It counts from 1 in each workspace, with no gap.")
    type: str
    timestamp: datetime
    workspace: str
    user: str = Field(description="Whose subject it is.")
    data: EventData


class NewWebhook(Model):
    name: Name
    url: Annotated[AnyHttpUrl, UrlConstraints(max_length=2000)]
    types: list[TypeGlob] = Field(["*"], min_length=1, max_length=50)


class Webhook(Reply):
    name: str
    host: str = Field(description="The rest of its URL may be a secret, and is not shown.")
    types: list[str]
    is_disabled: bool = Field(description="It answered 410.")
    created_at: datetime


class CreatedWebhook(Webhook):
    secret: str = Field(description="For checking signatures. It is never shown again.")


class DeliveryStatus(StrEnum):
    PENDING = "PENDING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"


class DeliveryTry(Reply):
    at: datetime
    http_status: int | None = None
    error: str | None = None


class Delivery(Reply):
    id: UUID = Field(description="Its `webhook-id` header.")
    event_id: int
    type: str
    status: DeliveryStatus
    tries: list[DeliveryTry]
    next_try_at: datetime | None


class AuditEntry(Reply):
    at: datetime
    user: str | None
    token_id: UUID | None
    address: str | None
    workspace: str | None
    action: str = Field(description="An operation's id, or for a request that is refused later, its kind.")
    target: str
    is_allowed: bool
    detail: str | None
