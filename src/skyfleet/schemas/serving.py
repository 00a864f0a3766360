"""Services and pools as the API shows them. A pool has no endpoint, and its replicas are called workers."""

from datetime import datetime
from enum import StrEnum
from typing import Literal
from uuid import UUID

from pydantic import Field

from skyfleet.schemas.common import OpenEnum, Reply
from skyfleet.schemas.offers import Offer

Kind = Literal["service", "pool"]


class ServiceStatus(StrEnum):
    CONTROLLER_INIT = "CONTROLLER_INIT"
    REPLICA_INIT = "REPLICA_INIT"
    READY = "READY"
    NO_REPLICA = "NO_REPLICA"
    # Its replicas keep failing. It still tries, ever more seldom.
    FAILED = "FAILED"
    SHUTTING_DOWN = "SHUTTING_DOWN"
    FAILED_CLEANUP = "FAILED_CLEANUP"
    # Never listed.
    TERMINATED = "TERMINATED"
    # None ever has this. Scripts written for SkyPilot name it.
    CONTROLLER_FAILED = "CONTROLLER_FAILED"


class ReplicaStatus(StrEnum):
    PENDING = "PENDING"
    PROVISIONING = "PROVISIONING"
    STARTING = "STARTING"
    READY = "READY"
    NOT_READY = "NOT_READY"
    SHUTTING_DOWN = "SHUTTING_DOWN"
    PREEMPTED = "PREEMPTED"
    FAILED = "FAILED"
    FAILED_INITIAL_DELAY = "FAILED_INITIAL_DELAY"
    FAILED_PROBING = "FAILED_PROBING"
    FAILED_PROVISION = "FAILED_PROVISION"
    FAILED_CLEANUP = "FAILED_CLEANUP"
    # None ever has this. Scripts written for SkyPilot name it.
    UNKNOWN = "UNKNOWN"


class UpdateMode(StrEnum):
    ROLLING = "rolling"
    BLUE_GREEN = "blue_green"


class ServiceComponent(OpenEnum):
    CONTROLLER = "controller"
    LOAD_BALANCER = "load_balancer"
    REPLICA = "replica"


class Replica(Reply):
    id: int
    version: int
    status: ReplicaStatus
    reason: str | None
    in_rotation: bool = Field(description="It is given requests, or jobs.")
    cluster: str
    cluster_id: UUID | None = Field(description="Its logs are those of job 1 on this cluster.")
    num_nodes: int
    offer: Offer | None
    job_ids: list[int] = Field(description="The managed jobs on a pool's worker.")
    launched_at: datetime
    ended_at: datetime | None


class Service(Reply):
    id: UUID
    name: str
    user: str
    status: ServiceStatus
    reason: str | None
    endpoint: str | None = Field(description="Null for a pool.")
    version: int = Field(description="The one that it is moving to, or has reached.")
    active_versions: list[int] = Field(description="Those of the replicas in rotation.")
    target: int = Field(description="How many replicas it wants now.")
    policy: str = Field(description="How it scales, in words.")
    load_balancing_policy: str | None
    needs_token: bool
    resources: str = Field(description="What each replica asks for, in short.")
    requests_per_second: float | None
    queue_length: int | None = Field(description="A pool's jobs that wait for a worker.")
    created_at: datetime
    ready_at: datetime | None = Field(description="When it was first ready.")
    replicas: list[Replica] = Field(description="Those that it has, and the last few that failed.")


class ServiceEvent(Reply):
    at: datetime
    source: ServiceComponent
    message: str
