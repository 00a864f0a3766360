"""What a decision about a service or a pool is made from, and what it consists of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from skyfleet.lifecycle.serving import ReplicaState, ServiceState
from skyfleet.schemas.offers import Offer
from skyfleet.schemas.serving import ServiceStatus, UpdateMode
from skyfleet.task.service import Pool, ReadinessProbe, ReplicaPolicy


@dataclass(frozen=True)
class Rules:
    """The current version's, but for the probes, which are each version's own. A pool has none."""

    version: int
    policy: ReplicaPolicy | Pool
    mode: UpdateMode = UpdateMode.ROLLING
    probes: Mapping[int, ReadinessProbe] = field(default_factory=dict)
    # None to wait for as long as it takes.
    drain_seconds: float | None = None
    retry_seconds: float = 10
    is_ending: bool = False
    purge: bool = False

    @property
    def is_pool(self) -> bool:
        return isinstance(self.policy, Pool)

    @property
    def noun(self) -> str:
        return "worker" if self.is_pool else "replica"


@dataclass(frozen=True)
class Load:
    requests_per_second: float = 0
    # Some request waits for a replica.
    is_holding: bool = False
    queue_length: int = 0
    # False while no balancer is heard from.
    is_known: bool = True
    problem: str | None = None


@dataclass(frozen=True)
class Sighting:
    """What the other services have recorded of a replica."""

    holds_machines: bool = True
    # Set once a provider has granted every node.
    granted: Offer | None = None
    # What is under way, slow or wrong, in plain words.
    progress: str | None = None
    launch_error: str | None = None
    is_shortage: bool = False
    loss: str | None = None
    script_error: str | None = None
    # Its `run` has begun. For a worker, its `setup` has ended.
    has_started: bool = False
    # Empty if it is fit for work, or else why not. None if it could not be asked.
    answer: str | None = None
    clash: str | None = None
    is_drained: bool = False
    jobs: int = 0
    cleanup_problem: str | None = None


@dataclass
class Decision:
    state: ServiceState
    replicas: list[ReplicaState]
    status: ServiceStatus = ServiceStatus.CONTROLLER_INIT
    reason: str | None = None
    # These are among `replicas`.
    launch: list[ReplicaState] = field(default_factory=list)
    terminate: list[ReplicaState] = field(default_factory=list)
    events: list[str] = field(default_factory=list)
    heeds_load: bool = False
    look_again_at: datetime | None = None
