"""The schema. A change here needs a migration in `migrations/versions`."""

from skyfleet.store.tables.access import AuditRecord, Member, QuotaRow, Secret, Token
from skyfleet.store.tables.base import Base, Owned, User, Workspace
from skyfleet.store.tables.clusters import (
    Attempt,
    Cluster,
    ClusterEvent,
    Job,
    LogSegment,
    RecentShortage,
    RunInterval,
)
from skyfleet.store.tables.commands import Command, CommandMessage
from skyfleet.store.tables.events import Delivery, Event, Webhook
from skyfleet.store.tables.installation import Account, Deployment, ProviderRecord, Replica, Upload
from skyfleet.store.tables.managed import (
    JobEvent,
    ManagedAttempt,
    ManagedJob,
    Submission,
    TaskOutline,
    Waitlist,
    Wake,
)
from skyfleet.store.tables.serving import (
    Balancer,
    BalancerReport,
    Service,
    ServiceEvent,
    ServiceReplica,
    ServiceVersion,
)
from skyfleet.store.tables.storage import StorageUse, Stored

__all__ = [
    "Account",
    "Attempt",
    "AuditRecord",
    "Balancer",
    "BalancerReport",
    "Base",
    "Cluster",
    "ClusterEvent",
    "Command",
    "CommandMessage",
    "Delivery",
    "Deployment",
    "Event",
    "Job",
    "JobEvent",
    "LogSegment",
    "ManagedAttempt",
    "ManagedJob",
    "Member",
    "Owned",
    "ProviderRecord",
    "QuotaRow",
    "RecentShortage",
    "Replica",
    "RunInterval",
    "Secret",
    "Service",
    "ServiceEvent",
    "ServiceReplica",
    "ServiceVersion",
    "StorageUse",
    "Stored",
    "Submission",
    "TaskOutline",
    "Token",
    "Upload",
    "User",
    "Waitlist",
    "Wake",
    "Webhook",
    "Workspace",
]
