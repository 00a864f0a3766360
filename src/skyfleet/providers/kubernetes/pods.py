"""An attempt's pods: listing them, bringing all of them up, and deleting them with all that is theirs."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import TypeVar
from uuid import UUID

from skyfleet.bundle.bundles import Bundles
from skyfleet.errors import SkyfleetError
from skyfleet.lifecycle.reports import Node, NodeState, as_text
from skyfleet.lifecycle.status import details
from skyfleet.placement.fit import NoOfferError
from skyfleet.providers.errors import DeniedError, OutOfCapacityError, QuotaExceededError
from skyfleet.providers.kubernetes import (
    accelerators,
    fitting,
    installing,
    manifests,
    naming,
    pod_status,
    volumes,
)
from skyfleet.providers.kubernetes.api import ForbiddenError, MissingError, Object
from skyfleet.providers.kubernetes.naming import Namespace
from skyfleet.providers.kubernetes.settings import Settings
from skyfleet.providers.protocol import LaunchOrder
from skyfleet_proto.agent_pb2 import AgentConfig

CALLS_AT_ONCE = 16
# From when a pod has its node: until its events are read, until it is given up on if it is failing and
# has no events, and until it is given up on in any case.
QUIET_SECONDS, UNCOUNTED_SECONDS, STARTING_SECONDS = 3, 300, 3600
KUBELET_TRIES = 4
# For a Secret or a ConfigMap that some controller is still making.
MOUNT_SECONDS = 15
SCHEDULER_SECONDS = 60
_KUEUE_FINALIZER = "kueue.x-k8s.io/managed"

Item = TypeVar("Item")


class Pods:
    def __init__(self, namespace: Namespace, settings: Settings) -> None:
        self._namespace = namespace
        self._api = namespace.api
        self._settings = settings

    def nodes(self, attempt_id: UUID | None) -> list[Node]:
        return sorted(map(self._node, self._list(attempt_id)), key=lambda node: node.index)

    def bring_up(self, order: LaunchOrder, bundles: Bundles) -> list[Node]:
        """No node is ready until every pod runs, and if one cannot, none is kept."""
        try:
            pods = self._all_of(order)
            nodes = [self._node(pod) for pod in pods]
            self._require_hope(order, pods, nodes)
        except OutOfCapacityError:
            self.delete(order.attempt_id)
            raise
        configs = {self._namespace.path("pods", node.id): _agent_config(order, node) for node in nodes}
        if any(node.state is not NodeState.RUNNING for node in nodes):
            may_be_running = all(map(pod_status.is_scheduled, pods)) and not details(nodes)
            if may_be_running and order.waited_seconds < QUIET_SECONDS and len(pods) <= installing.AT_ONCE:
                # A kubelet tells of a started container up to a second late, which is time enough for this.
                with contextlib.suppress(SkyfleetError):
                    installing.install(self._api, bundles, configs)
            # A queue, or an autoscaler, must see the pods that wait, so later launches are not held back.
            is_welcome = self._settings.queue or (self._settings.autoscaler and len(pods) == 1)
            changes = {"state": NodeState.BOOTING} | ({"awaits_capacity": False} if is_welcome else {})
            return [node.model_copy(update=changes) for node in self._told(pods, nodes)]
        installing.install(self._api, bundles, configs)
        return nodes

    def delete(self, attempt_id: UUID) -> None:
        def delete_pod(pod: Object) -> None:
            path, finalizers = (
                self._namespace.path("pods", pod["metadata"]["name"]),
                pod["metadata"].get("finalizers", []),
            )
            self._api.delete(path)
            if _KUEUE_FINALIZER in finalizers:  # Kueue holds a deleted pod of a group, for its replacement
                kept = [name for name in finalizers if name != _KUEUE_FINALIZER]
                with contextlib.suppress(MissingError):
                    self._api.call("PATCH", path, {"metadata": {"finalizers": kept}})

        def delete_companion(path: str) -> None:
            with contextlib.suppress(ForbiddenError):  # then we could not have made one
                self._api.delete(path)

        name = naming.companion_name(attempt_id)
        paths = [self._namespace.path(kind, name) for kind in ("ingresses", "services", "secrets")]
        # The pods last, since they are what shows that something is left.
        _for_each(delete_companion, [*paths, self._namespace.path("services", naming.subdomain(attempt_id))])
        volumes.delete_ephemeral(self._namespace, attempt_id)
        _for_each(delete_pod, list(self._list(attempt_id)))

    def _list(self, attempt_id: UUID | None) -> Iterable[Object]:
        selector = self._namespace.selector(attempt_id)
        return filter(
            pod_status.is_node, self._api.items(self._namespace.path("pods"), labelSelector=selector)
        )

    def _node(self, pod: Object) -> Node:
        return pod_status.node_of(pod, datetime.now(UTC), self._settings.lost_after)

    def _all_of(self, order: LaunchOrder) -> list[Object]:
        present = {self._node(pod).index: pod for pod in self._list(order.attempt_id)}
        if missing := [index for index in range(order.num_nodes) if index not in present]:
            present |= self._create(order, missing)
        return [present[index] for index in range(order.num_nodes)]

    def _create(self, order: LaunchOrder, indexes: Sequence[int]) -> dict[int, Object]:
        settings, tags = self._settings, self._namespace.labels(order.attempt_id)
        try:
            kinds = (
                fitting.kinds_in(self._api, order.offer, 1, settings.autoscaler) if order.offer.gpus else []
            )
        except NoOfferError as error:
            raise OutOfCapacityError(str(error)) from None
        runtime_class = (
            nvidia_runtime(self._namespace) if kinds and kinds[0].resource == accelerators.NVIDIA else None
        )
        metadata = settings.custom_metadata.under({"labels": tags})
        if order.login:
            self._api.create(
                self._namespace.path("secrets"), manifests.pull_secret(order, order.login, metadata)
            )
        volumes.create_ephemeral(self._namespace, order.attempt_id, order.volumes)
        pods = {index: manifests.pod(order, settings, index, tags, kinds, runtime_class) for index in indexes}
        if order.num_nodes > 1:
            # Most tasks go by address, and `check` tells of the missing right.
            with contextlib.suppress(ForbiddenError, QuotaExceededError):
                service = manifests.host_names(order.attempt_id, metadata, tags)
                self._api.create(self._namespace.path("services"), service)
                for index, pod in pods.items():
                    pods[index] = manifests.named_in_dns(pod, order.attempt_id, self._namespace.name)
        _for_each(lambda pod: self._api.create(self._namespace.path("pods"), pod), list(pods.values()))
        return pods

    def _require_hope(self, order: LaunchOrder, pods: Sequence[Object], nodes: Sequence[Node]) -> None:
        failing = next((pod for pod in pods if pod_status.is_stuck(pod, patient=False)), None)
        for pod, node in zip(pods, nodes, strict=True):
            is_over = node.state is NodeState.ENDED
            if is_over and pod_status.lost_its_place(pod):
                raise OutOfCapacityError(details([node]))
            if is_over or pod_status.is_stuck(pod, patient=pod is not failing or self._may_yet_start(pod)):
                raise DeniedError(f"The pod {node.id} did not start: {node.detail}.")
        booting = (pod for pod, node in zip(pods, nodes, strict=True) if node.state is NodeState.BOOTING)
        if (slowest := max(booting, key=_on_its_node, default=None)) and _on_its_node(
            slowest
        ) > MOUNT_SECONDS:
            name = slowest["metadata"]["name"]
            if lacking := pod_status.missing_volume(self._events(slowest), slowest):
                raise DeniedError(f"The pod {name} did not start: {lacking}.")
            if _on_its_node(slowest) > STARTING_SECONDS:
                raise DeniedError(f"The pod {name} did not start in an hour: {self._latest_event(slowest)}.")
        unscheduled = [
            node for pod, node in zip(pods, nodes, strict=True) if not pod_status.is_scheduled(pod)
        ]
        limit = self._settings.scheduling_seconds(order.num_nodes, bool(order.volumes))
        # A pod that the scheduler has not looked at yet, as after a pause of ours, has not been refused.
        patience = 0 if any(node.detail for node in unscheduled) else SCHEDULER_SECONDS
        if unscheduled and order.waited_seconds >= limit + patience:
            why = details(unscheduled) or "no scheduler has taken the pods"
            raise OutOfCapacityError(f"{why} (waited {limit:.0f} s; provision_timeout sets that)")

    def _told(self, pods: Sequence[Object], nodes: Sequence[Node]) -> list[Node]:
        """The status of a pod that is slow to start says nothing, so the first such pod's events are read."""
        told = list(nodes)
        for pod, node in zip(pods, nodes, strict=True):
            if node.state is NodeState.BOOTING and not node.detail and _on_its_node(pod) > QUIET_SECONDS:
                told[node.index] = node.model_copy(update={"detail": self._latest_event(pod)})
                break
        return told

    def _may_yet_start(self, pod: Object) -> bool:
        """By the kubelet's tries, since one try at a large image can take many minutes."""
        tries = pod_status.failed_tries(self._events(pod))
        return tries < KUBELET_TRIES if tries else _on_its_node(pod) < UNCOUNTED_SECONDS

    def _events(self, pod: Object) -> list[Object]:
        about = f"involvedObject.uid={pod['metadata']['uid']}"
        try:
            return list(self._api.items(self._namespace.path("events"), fieldSelector=about))
        except ForbiddenError:
            return []

    def _latest_event(self, pod: Object) -> str:
        telling = [
            event
            for event in self._events(pod)
            if event.get("reason") == "Pulling" or event.get("type") == "Warning"
        ]
        latest = max(telling, key=lambda event: event.get("lastTimestamp") or "", default={})
        return as_text(latest.get("message", "its container is being made"))


def nvidia_runtime(namespace: Namespace) -> str | None:
    """Where NVIDIA's runtime is not the default, as on k3s, a pod must ask for it."""
    try:
        namespace.api.call("GET", "/apis/node.k8s.io/v1/runtimeclasses/nvidia")
    except (MissingError, ForbiddenError):
        return None
    return "nvidia"


def _on_its_node(pod: Object) -> float:
    since = pod.get("status", {}).get("startTime")
    return (datetime.now(UTC) - datetime.fromisoformat(since)).total_seconds() if since else 0


def _agent_config(order: LaunchOrder, node: Node) -> bytes:
    config = AgentConfig(node=node.index, port=node.agent_port, is_container=True)
    config.MergeFrom(order.agent)
    config.boot_id = order.attempt_id.hex
    return config.SerializeToString()


def _for_each(act: Callable[[Item], None], items: Sequence[Item]) -> None:
    with ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
        list(pool.map(act, items))
