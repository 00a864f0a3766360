"""The `kubernetes` section of the config, as it applies to one context."""

import fnmatch
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from skyfleet.config.pods import merge_pods
from skyfleet.providers.errors import DeniedError
from skyfleet.providers.sections import ProviderSettings, Section
from skyfleet.task.fields import Word, any_case, as_list, spelled

# SkyPilot's words for an identity that is not an account's name.
_NO_IDENTITY = ("SERVICE_ACCOUNT", "NO_UPLOAD")


class Metadata(Section):
    labels: dict[str, Word] = {}
    annotations: dict[str, Word] = {}

    def under(self, ours: dict[str, Any]) -> dict[str, Any]:
        """For any object that we make. What is ours wins."""
        merged: dict[str, Any] = merge_pods(self.model_dump(include={"labels", "annotations"}), ours)
        return merged


class _Variable(Section):
    value: Word = ""


class _Container(Section):
    env: list[_Variable] = []
    resources: dict[str, Any] = {}


class _PodSpec(Section):
    containers: list[_Container] = []
    affinity: dict[str, dict[str, Any]] = {}


class PodConfig(Section):
    metadata: Metadata = Field(default_factory=Metadata)
    spec: _PodSpec = Field(default_factory=_PodSpec)


class Images(BaseModel, extra="forbid", defer_build=True):
    cpu: str = "rayproject/ray:2.53.0-py311"
    gpu: str = "rayproject/ray:2.53.0-py311-cu121"
    # For `gpus label`. The NVIDIA runtime adds nvidia-smi to any image with glibc.
    probe: str = "debian:12-slim"


class Kueue(Section):
    local_queue_name: Word | None = None
    queue: Word | None = None
    admission_timeout: int = 24 * 3600


class Settings(ProviderSettings):
    name = "kubernetes"
    refused = ("dws", "enable_docker", "auto_mounts", "allowed_nodes")

    allowed_contexts: list[Word] | Literal["all"] | None = None
    namespace: Annotated[Word, Field(pattern="^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")] | None = None
    pod_config: PodConfig = Field(default_factory=PodConfig)
    custom_metadata: Metadata = Field(default_factory=Metadata)
    post_provision_runcmd: Annotated[list[str], spelled(as_list)] = []
    remote_identity: str | dict[str, str] | None = None
    provision_timeout: int | None = None
    kueue: Kueue = Field(default_factory=Kueue)
    quota: Kueue = Field(default_factory=Kueue)
    ports: Annotated[str, any_case("loadbalancer", "ingress", "podip")] = "loadbalancer"
    networking: Annotated[str, any_case("auto", "portforward", "nodeport")] = "auto"
    autoscaler: Annotated[str, any_case("gke", "karpenter", "coreweave", "nebius", "generic")] | None = None
    set_pod_resource_limits: bool | Annotated[float, Field(ge=1)] = False
    default_images: Images = Field(default_factory=Images)
    # Seconds that a pod may overstay its deletion, as on a node that is not ready, before it counts as gone.
    lost_after: float = Field(300, ge=0)

    @property
    def queue(self) -> str | None:
        named = self.pod_config.metadata.labels.get("kueue.x-k8s.io/queue-name")
        return self.quota.queue or self.kueue.local_queue_name or named

    def scheduling_seconds(self, num_nodes: int, has_volumes: bool = False) -> float:
        """How long pods may wait for a node."""
        if self.provision_timeout is not None:
            return float("inf") if self.provision_timeout < 0 else self.provision_timeout
        if self.queue:
            return self.kueue.admission_timeout
        if self.autoscaler or has_volumes:  # a claim's disk may be made only now
            return 900 if self.autoscaler else 180
        return min(10 + 0.2 * (num_nodes - 1), 60)

    def service_account(self, context: str) -> str | None:
        identity = self.remote_identity
        if isinstance(identity, dict):
            matching = (name for glob, name in identity.items() if fnmatch.fnmatchcase(context, glob))
            identity = identity.get(context) or next(matching, None)
        if identity == "LOCAL_CREDENTIALS":
            raise DeniedError(
                "kubernetes.remote_identity: LOCAL_CREDENTIALS would give the server's kubeconfig to the "
                "pod. Name a service account instead."
            )
        return None if identity in _NO_IDENTITY else identity
