"""Commands: what a client sends, and the request that it gets back to follow."""

from datetime import datetime
from enum import StrEnum
from uuid import UUID

from pydantic import Field

from skyfleet.schemas.clusters import EndCause, Offer
from skyfleet.schemas.common import Reply
from skyfleet.schemas.jobs import JobId
from skyfleet.schemas.uploads import MAX_ARCHIVES, Digest, Mount
from skyfleet.task.model import WORKDIR, Autostop, Model, TaskSpec, Text


class RequestKind(StrEnum):
    LAUNCH = "launch"
    PLAN = "plan"
    EXEC = "exec"
    START = "start"
    STOP = "stop"
    DOWN = "down"
    AUTOSTOP = "autostop"
    CANCEL = "cancel"
    REFRESH = "refresh"
    # Filed by the fleet when a cluster has been idle for as long as its autostop says.
    IDLE = "idle"


class RequestStatus(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    WAITING = "WAITING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"

    @property
    def is_final(self) -> bool:
        return self in (RequestStatus.SUCCEEDED, RequestStatus.FAILED, RequestStatus.CANCELLED)


class PlanRequest(Model):
    task: TaskSpec


class ExecRequest(PlanRequest):
    workdir: list[Digest] | None = Field(None, max_length=MAX_ARCHIVES)

    def mounts(self) -> list[Mount]:
        return [] if self.workdir is None else [Mount(path=WORKDIR, archives=self.workdir)]


class LaunchRequest(ExecRequest):
    file_mounts: list[Mount] = Field([], max_length=1000)
    no_setup: bool = False
    fast: bool = Field(False, description="Skip setup and file mounts if the cluster is already up.")
    retry_until_up: bool = False

    def mounts(self) -> list[Mount]:
        return super().mounts() + self.file_mounts


class StartRequest(Model):
    autostop: Autostop | None = Field(None, description="Null keeps the cluster's own.")
    retry_until_up: bool = False


class DownRequest(Model):
    purge: bool = Field(False, description="Forget the cluster even if the provider cannot delete it yet.")


class AutostopRequest(Model):
    autostop: Autostop | None = Field(description="Null cancels.")


class CancelRequest(Model):
    """With nothing set, cancels the caller's latest unfinished job."""

    job_ids: list[JobId] = Field([], max_length=10_000)
    all: bool = False
    all_users: bool = False


class RefreshRequest(Model):
    names: list[Text] = Field([], max_length=1000, description="Names or globs; empty for every cluster.")
    all_users: bool = False


class EndedCluster(Reply):
    name: str
    cause: EndCause


class RefreshFailure(Reply):
    name: str
    error: str


class Result(Reply):
    """Each kind of request fills in what applies to it."""

    cluster_id: UUID | None = None
    job_id: int | None = None
    offer: Offer | None = None
    cancelled_job_ids: list[int] = []
    ended: list[EndedCluster] = []
    failures: list[RefreshFailure] = []
    orphans: list[str] = Field([], description="Machines with this deployment's tag and no record.")


class Request(Reply):
    id: UUID
    kind: RequestKind
    status: RequestStatus
    cluster_name: str | None
    user: str
    created_at: datetime
    finished_at: datetime | None
    cancel_requested: bool
    result: Result | None
    error: str | None


class Progress(Reply):
    at: datetime
    text: str
