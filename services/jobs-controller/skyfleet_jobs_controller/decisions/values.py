"""What a decision about a job is made from, and what it consists of."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto

from skyfleet.lifecycle.managed import AttemptState, TaskState
from skyfleet.lifecycle.quotas import Refusal
from skyfleet.schemas.jobs import JobStatus
from skyfleet.schemas.managed import EventKind, ManagedJobStatus
from skyfleet.schemas.offers import Offer
from skyfleet.task.resources import JobRecovery


@dataclass(frozen=True)
class TaskRules:
    name: str
    num_nodes: int = 1
    depends_on: tuple[int, ...] = ()
    recovery: JobRecovery = field(default_factory=JobRecovery)
    max_duration: int | None = None
    max_wait: int | None = None
    is_primary: bool = True
    termination_delay: int = 0
    gpus_per_node: float = 0


@dataclass(frozen=True)
class Rules:
    name: str
    tasks: tuple[TaskRules, ...]
    is_group: bool = False
    inter_connection: bool = True
    retry_seconds: float = 10


@dataclass(frozen=True)
class Run:
    """The job on an attempt's cluster."""

    status: JobStatus
    reason: str | None = None
    # None for a rank that was lost.
    exit_codes: tuple[int | None, ...] = ()
    started_at: datetime | None = None
    ended_at: datetime | None = None
    # Its agent has said how it ended, and all of its output is stored.
    is_settled: bool = True
    number: int = 1


@dataclass(frozen=True)
class Sighting:
    """What the other services have recorded of an admitted attempt."""

    # Its launch is under way, or its cluster has not ended. In a pool, its run has not.
    holds_machines: bool = True
    # Set once a provider has granted every node.
    granted: Offer | None = None
    awaits_capacity: bool = False
    is_up: bool = False
    # Its nodes' addresses, once its launch has succeeded.
    addresses: tuple[str, ...] = ()
    # What is slow or wrong, in plain words.
    trouble: str | None = None
    # The launch has failed: for want of capacity in these places, over a quota here, or for another reason.
    refused_by: tuple[str, ...] = ()
    over_quota: Refusal | None = None
    launch_error: str | None = None
    error_may_pass: bool = False
    # The provider's word that a node will not run again.
    loss: str | None = None
    out_of_memory: bool = False
    ended_by_autodown: bool = False
    run: Run | None = None


@dataclass
class Job:
    tasks: list[TaskState]
    # By task: those that have not ended.
    attempts: dict[int, AttemptState] = field(default_factory=dict)
    cancel_requested: bool = False
    held: bool = False


class Capacity(Enum):
    GRANTED = auto()
    SHORT = auto()
    FREED = auto()


@dataclass(frozen=True)
class Join:
    task: int
    peers: dict[str, str]
    # Or else it is running, and only its peers have changed.
    start: bool


@dataclass(frozen=True)
class Event:
    message: str
    task: int | None = None
    attempt: int | None = None
    kind: EventKind = EventKind.NOTE


@dataclass
class Decision:
    job: Job
    status: ManagedJobStatus = ManagedJobStatus.PENDING
    reason: str | None = None
    ended: list[AttemptState] = field(default_factory=list)
    # The tasks whose clusters are to be terminated.
    clear: list[int] = field(default_factory=list)
    joins: list[Join] = field(default_factory=list)
    # What each task's waitlist should learn.
    capacity: list[tuple[int, Capacity]] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    look_again_at: datetime | None = None
