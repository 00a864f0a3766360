"""What our objects are called and labelled, and where they are."""

import re
from dataclasses import dataclass
from uuid import UUID

from skyfleet.providers.kubernetes.api import Api

RUNTIME_FOLDER = "/skyfleet"

DEPLOYMENT = "skyfleet/deployment"
CLUSTER = "skyfleet/cluster"
CLUSTER_NAME = "skyfleet/name"
ATTEMPT = "skyfleet/attempt"
NODE = "skyfleet/node"
VOLUME = "skyfleet/volume"
AGENT_PORT = "skyfleet/agent-port"
GPUS = "skyfleet/gpus"


@dataclass(frozen=True)
class Namespace:
    """One deployment's share of a namespace."""

    api: Api
    name: str
    deployment_id: UUID

    def path(self, kind: str, name: str = "") -> str:
        group = "apis/networking.k8s.io/v1" if kind == "ingresses" else "api/v1"
        return f"/{group}/namespaces/{self.name}/{kind}/{name}".removesuffix("/")

    def labels(self, attempt_id: UUID) -> dict[str, str]:
        return {DEPLOYMENT: str(self.deployment_id), ATTEMPT: str(attempt_id)}

    def selector(self, attempt_id: UUID | None = None) -> str:
        return f"{DEPLOYMENT}={self.deployment_id},{ATTEMPT}" + (f"={attempt_id}" if attempt_id else "")


def slug(cluster_name: str) -> str:
    """Short enough that a pod's name is a host name."""
    return re.sub("[^a-z0-9]+", "-", cluster_name.lower())[:40].strip("-")


def pod_name(cluster_name: str, attempt_id: UUID, index: int) -> str:
    return f"{slug(cluster_name)}-{attempt_id.hex[:8]}-{f'worker{index}' if index else 'head'}"


def companion_name(attempt_id: UUID) -> str:
    """Of an attempt's Secret, Service and Ingress, so that they can be deleted without a listing."""
    return f"skyfleet-{attempt_id.hex}"


def subdomain(attempt_id: UUID) -> str:
    return f"{companion_name(attempt_id)}-nodes"
