from datetime import datetime
from enum import StrEnum
from uuid import UUID

from skyfleet.schemas.common import Reply
from skyfleet.task.model import Autostop
from skyfleet.task.units import format_number


class ClusterStatus(StrEnum):
    INIT = "INIT"
    UP = "UP"
    STOPPED = "STOPPED"
    AUTOSTOPPING = "AUTOSTOPPING"
    # Never listed. A cluster's jobs, logs and events outlive it, and so does its record.
    TERMINATED = "TERMINATED"


class EndCause(StrEnum):
    DOWN = "down"
    AUTODOWN = "autodown"
    VANISHED = "vanished"
    LAUNCH_UNDONE = "launch_undone"


class Offer(Reply):
    """One node's worth of a provider's capacity."""

    cloud: str
    region: str | None = None
    zone: str | None = None
    cpus: float
    memory_gb: float
    accelerators: dict[str, float] = {}
    hourly_price: float = 0

    @property
    def infra(self) -> str:
        return "/".join(part for part in (self.cloud, self.region, self.zone) if part)

    def describe(self, num_nodes: int) -> str:
        gpus = [f"gpus={name}:{format_number(count)}" for name, count in self.accelerators.items()]
        sizes = [f"cpus={format_number(self.cpus)}", f"mem={format_number(round(self.memory_gb, 1))}"]
        return f"{num_nodes}x({', '.join(gpus + sizes)})"


class Cluster(Reply):
    id: UUID
    name: str
    status: ClusterStatus
    status_reason: str | None
    user: str
    created_at: datetime
    num_nodes: int
    offer: Offer | None
    node_ips: list[str]
    autostop: Autostop | None
    idle_since: datetime | None
    provision_request_id: UUID | None


class ClusterEvent(Reply):
    at: datetime
    status: ClusterStatus
    message: str | None
