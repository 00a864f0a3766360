"""Commands: what a client sends, and the request that it gets back to follow."""

import json
from datetime import datetime
from enum import StrEnum
from typing import Annotated
from uuid import UUID

from pydantic import AfterValidator, Field

from skyfleet.config import keys
from skyfleet.schemas.clusters import EndCause
from skyfleet.schemas.common import Reply
from skyfleet.schemas.jobs import JobId
from skyfleet.schemas.offers import CatalogAge, Host, Offer, Placement, ProviderCheck
from skyfleet.schemas.uploads import MAX_ARCHIVES, Digest, Mount
from skyfleet.task.fields import Model, Text, storable
from skyfleet.task.model import TaskSpec
from skyfleet.task.overrides import Hook
from skyfleet.task.resources import Autostop
from skyfleet.task.storage import WORKDIR, MountPath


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
    CHECK = "check"
    ENDPOINTS = "endpoints"
    HOSTS = "hosts"
    LABEL_GPUS = "label-gpus"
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


def _clients_part(layer: keys.Layer) -> keys.Layer:
    storable(
        json.dumps(layer, ensure_ascii=False, allow_nan=False).replace("\\\\", "").replace("\\u0000", "\0")
    )
    list(keys.check(layer))
    if admins := keys.for_clients(layer)[1]:
        raise ValueError(f"{'.'.join(map(str, admins[0]))} is not a setting that a client may change")
    return layer


class TaskRequest(Model):
    task: TaskSpec
    config: list[Annotated[keys.Layer, AfterValidator(_clients_part)]] = Field(
        [], max_length=8, description="Layers over the server's config; a later one beats an earlier."
    )


class PlanRequest(TaskRequest):
    mount_paths: list[MountPath] = Field([], max_length=1000)


class ExecRequest(TaskRequest):
    workdir: list[Digest] | None = Field(None, max_length=MAX_ARCHIVES)

    def mounts(self) -> list[Mount]:
        return [] if self.workdir is None else [Mount(path=WORKDIR, archives=self.workdir)]


class LaunchRequest(ExecRequest):
    file_mounts: list[Mount] = Field([], max_length=1000)
    no_setup: bool = False
    fast: bool = Field(False, description="Skip setup and file mounts if the cluster is already up.")
    retry_until_up: bool = False
    hooks: list[Hook] = Field([], max_length=32, description="They replace the cluster's.")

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


class CheckRequest(Model):
    providers: list[Text] = Field([], max_length=100, description="Empty for the usual ones.")


class HostsRequest(Model):
    provider: Text
    region: Text | None = Field(None, description="Null for every one that is allowed.")


class LabelGpusRequest(HostsRequest):
    cleanup: bool = Field(False, description="Only remove what an unfinished labelling has left.")


class EndedCluster(Reply):
    name: str
    cause: EndCause
    reason: str | None = None


class RefreshFailure(Reply):
    name: str
    error: str


class Result(Reply):
    """Each kind of request fills in what applies to it."""

    cluster_id: UUID | None = None
    job_id: int | None = None
    offer: Offer | None = None
    placement: Placement | None = None
    catalogs: list[CatalogAge] = []
    providers: list[ProviderCheck] = []
    hosts: list[Host] = []
    endpoints: dict[int, str] = Field({}, description="By port. The request's progress explains any lack.")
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
    error_kind: str | None = Field(description="The name of a class in `skyfleet.exceptions`.")


class Progress(Reply):
    at: datetime
    text: str
