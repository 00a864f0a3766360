import contextlib
import functools
import itertools
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from typing import TypeVar
from uuid import UUID

from skyfleet.errors import SkyfleetError, TransientError
from skyfleet.lifecycle.reports import Node
from skyfleet.lifecycle.volumes import KnownVolume, MountedVolume
from skyfleet.placement.fit import NoOfferError, NoSuchAcceleratorError
from skyfleet.providers import images
from skyfleet.providers.errors import DeniedError
from skyfleet.providers.kubernetes import (
    fitting,
    installing,
    inventory,
    labelling,
    manifests,
    ports,
    reaching,
    rights,
    volumes,
    watching,
)
from skyfleet.providers.kubernetes.api import Api, ForbiddenError
from skyfleet.providers.kubernetes.contexts import IN_CLUSTER, Kubeconfig
from skyfleet.providers.kubernetes.fitting import KUBERNETES
from skyfleet.providers.kubernetes.naming import Namespace
from skyfleet.providers.kubernetes.pods import Pods
from skyfleet.providers.kubernetes.settings import Settings
from skyfleet.providers.protocol import Endpoints, LaunchOrder, ProviderContext
from skyfleet.schemas.offers import Host, Offer
from skyfleet.task.resources import Resources
from skyfleet.task.units import each_port
from skyfleet_proto.agent_pb2 import Link

SHOWN_SHAPES = 20
CONTEXTS_AT_ONCE = 8
_REFUSED = ("instance_type", "use_spot", "local_disk", "zone")
_IGNORED = ("disk_size", "disk_tier", "network_tier", "accelerator_args")

Answer = TypeVar("Answer")

# Connections are kept, by the files and the context that they came from.
_api = functools.lru_cache(maxsize=256)(Api)


class KubernetesProvider:
    """A region is a context, and a scope is `context/namespace`."""

    display_name = "Kubernetes"

    def __init__(self, context: ProviderContext) -> None:
        self._context = context

    def check(self, say: Callable[[str], None]) -> None:
        contexts = self._contexts()
        if not contexts and self._kubeconfig.current == IN_CLUSTER and not self._namespace(IN_CLUSTER).name:
            raise DeniedError(
                "The server is in a pod, and has not been told where tasks' pods go.",
                "Set kubernetes.namespace, to one that holds nothing of the server's.",
            )
        if not contexts:
            raise DeniedError(
                "The server has no kubeconfig with a current or an allowed context.",
                "Make 'kubectl get pods' work, or list contexts in kubernetes.allowed_contexts. A standalone "
                "server reads KUBECONFIG when it starts.",
            )
        allowed = self._settings(None).allowed_contexts
        for name in allowed if isinstance(allowed, list) else []:
            if name not in self._kubeconfig.namespaces:
                say(f"Left out: the server's kubeconfig has no context {name}")
        self._from_each(contexts, lambda context: rights.require(self._namespace(context), say), say)

    def capacity(self) -> list[Offer]:
        def largest(context: str) -> list[Offer]:
            with contextlib.suppress(ForbiddenError):
                shapes = {machine.shape for machine in inventory.machines(self._namespace(context).api)}
                offers = [shape.as_offer(KUBERNETES, context) for shape in shapes]
                return sorted(offers, key=lambda offer: (offer.gpus, offer.cpus), reverse=True)[:SHOWN_SHAPES]
            return []

        return [
            offer for found in self._from_each(self._contexts(), largest, lambda _: None) for offer in found
        ]

    def offers(self, resources: Resources, num_nodes: int) -> Iterator[Offer]:
        """In the order of `allowed_contexts`. A context is asked only when those before it will not do."""
        if refused := [key for key in resources.changed() if key in _REFUSED]:
            raise NoOfferError(f"it cannot honour {' or '.join(refused)}")
        if resources.autostop and not resources.autostop.down:
            raise NoOfferError("a pod cannot be stopped, so autostop needs --down")
        failures: dict[str, SkyfleetError] = {}

        def each() -> Iterator[Offer]:
            for context in self._named(resources.region):
                try:
                    yield self._offer(resources, num_nodes, context)
                except SkyfleetError as error:
                    failures[context] = error

        offers = each()
        if first := next(offers, None):
            return itertools.chain([first], offers)
        for failure in failures.values():
            # It may be restarting. Unless it was asked for by name, other providers should not wait for that.
            if isinstance(failure, TransientError) and resources.cloud:
                raise failure
        reasons = [
            str(why) if f"ontext {name}" in str(why) else f"in {name}, {why}"
            for name, why in failures.items()
        ]
        lacking = all(isinstance(failure, NoSuchAcceleratorError) for failure in failures.values())
        raise (NoSuchAcceleratorError if lacking else NoOfferError)("; ".join(reasons))

    def caveats(self, resources: Resources, mount_paths: Sequence[str]) -> list[str]:
        settings = self._settings(resources.region)
        settings.refuse_what_cannot_be_honoured()
        ports.require_within_limit(each_port(resources.ports), settings)
        found = [f"{key} has no effect on Kubernetes." for key in resources.changed() if key in _IGNORED]
        found += [f"The {key} in pod_config has no effect." for key in manifests.overruled(settings)]
        if settings.networking == "nodeport":
            found.append("kubernetes.networking: nodeport has no effect; pods are reached without a Service.")
        if resources.autostop and manifests.has_sidecars(settings):
            found.append(
                "While the server is away, autodown cannot end pod_config's other containers, and the pods "
                "keep their GPUs. It does end initContainers that have restartPolicy: Always."
            )
        if not self._context.bundles.is_built:
            found.append(
                "This server's first launch builds the node runtime, from a download of about 45 MB."
            )
        return found

    def scope_of(self, offer: Offer) -> str:
        return self._scope(offer.region or "")

    def usual_scopes(self) -> list[str]:
        return [self._scope(context) for context in self._contexts()]

    def launch(self, order: LaunchOrder) -> list[Node]:
        return Pods(self._here, Settings.of(order.settings)).bring_up(order, self._context.bundles)

    def observe(self, attempt_id: UUID | None = None) -> list[Node]:
        return Pods(self._here, self._settings_here).nodes(attempt_id)

    def terminate(self, attempt_id: UUID) -> None:
        Pods(self._here, self._settings_here).delete(attempt_id)

    def changes(self) -> AsyncIterator[Node | None]:
        return watching.changes(self._here, self._settings_here.lost_after)

    def connect(self, node: Node) -> AbstractAsyncContextManager[str]:
        try_address = self._settings_here.networking != "portforward"
        return reaching.reach(self._here.api, self._here.path("pods", node.id), node, try_address)

    def upgrade(self, node: Node) -> None:
        installing.install(self._here.api, self._context.bundles, {self._here.path("pods", node.id): None})

    def open_ports(self, head: Node, wanted: Sequence[int], /) -> None:
        ports.open_ports(self._here, self._settings_here, head, wanted)

    def endpoints(self, head: Node, wanted: Sequence[int], /) -> Endpoints:
        return ports.endpoints(self._here, self._settings_here, head, wanted)

    def locate_volume(self, volume: KnownVolume) -> KnownVolume:
        context = self._named(volume.spec.place["region"])[0]
        namespace = self._namespace(context)
        if volume.spec.config.namespace not in (None, namespace.name):
            raise DeniedError(
                f"Pods run in namespace {namespace.name}, and could not use a volume in another."
            )
        return volumes.locate(namespace, volume).model_copy(update={"scope": self._scope(context)})

    def create_volume(self, volume: KnownVolume) -> str | None:
        return volumes.create(self._here, volume)

    def volume_users(self, volume: KnownVolume) -> dict[str, UUID | None]:
        return volumes.users(self._here, volume)

    def delete_volume(self, volume: KnownVolume) -> bool:
        return volumes.delete(self._here, volume)

    def volume_links(self, mounts: Sequence[MountedVolume]) -> list[Link]:
        return volumes.links(mounts)

    def has_identity(self, attempt_id: UUID, store: str) -> bool:
        """The cluster's cloud may give a service account a role."""
        settings = self._settings_here
        in_pod = "serviceAccountName" in (settings.pod_config.spec.model_extra or {})
        return in_pod or settings.service_account(self._here.api.context) is not None

    def hosts(self, region: str | None, say: Callable[[str], None]) -> list[Host]:
        found = self._from_each(
            self._named(region), lambda at: list(inventory.hosts(self._namespace(at).api)), say
        )
        return list(itertools.chain.from_iterable(found))

    def label_gpus(self, region: str | None, say: Callable[[str], None]) -> list[str]:
        context = self._named(region)[0]
        return labelling.label_gpus(
            self._namespace(context), self._settings(context).default_images.probe, say
        )

    def end_labelling(self, region: str | None) -> None:
        labelling.remove_probes(self._namespace(self._named(region)[0]))

    @functools.cached_property
    def _kubeconfig(self) -> Kubeconfig:
        return Kubeconfig.of(self._context.account)

    @functools.cached_property
    def _here(self) -> Namespace:
        context, _, namespace = self._context.scope.rpartition("/")
        return self._namespace(context, namespace)

    @functools.cached_property
    def _settings_here(self) -> Settings:
        return self._settings(self._context.scope.rpartition("/")[0])

    def _settings(self, context: str | None) -> Settings:
        return Settings.of(self._context.settings(context))

    def _contexts(self) -> list[str]:
        if not (known := self._kubeconfig.namespaces):
            return []
        allowed = self._settings(None).allowed_contexts
        wanted = (
            known if allowed == "all" else [self._kubeconfig.current or ""] if allowed is None else allowed
        )
        if isinstance(allowed, list) and allowed and not known.keys() & set(allowed):
            raise DeniedError(
                f"kubernetes.allowed_contexts lists {', '.join(allowed)}, and the server's kubeconfig has "
                f"only {', '.join(known)}."
            )
        usable = [name for name in wanted if name in known and self._namespace(name).name]
        return [name for name in usable if not self._context.settings(name).get("disabled")]

    def _named(self, region: str | None) -> list[str]:
        contexts = self._contexts()
        if region and region not in contexts:
            known = region in self._kubeconfig.namespaces
            why = "kubernetes.allowed_contexts must list it" if known else "the server's kubeconfig lacks it"
            raise NoOfferError(f"Context {region} is not enabled: {why}.")
        return [region] if region else contexts

    def _scope(self, context: str) -> str:
        return f"{context}/{self._namespace(context).name}"

    def _namespace(self, context: str, name: str | None = None) -> Namespace:
        if context not in (known := self._kubeconfig.namespaces):
            raise DeniedError(f"Context {context} is no longer in the server's kubeconfig.")
        name = name or self._settings(context).namespace or known[context]
        return Namespace(_api(self._kubeconfig, context), name, self._context.deployment_id)

    def _offer(self, resources: Resources, num_nodes: int, context: str) -> Offer:
        images.require_a_container(resources, context)
        settings = self._settings(context)
        pod = fitting.pod_for(resources, context, settings)
        fitting.kinds_in(self._namespace(context).api, pod, num_nodes, settings.autoscaler)
        return pod

    def _from_each(
        self, contexts: Sequence[str], ask: Callable[[str], Answer], say: Callable[[str], None]
    ) -> list[Answer]:
        """Raises only if no context answers."""
        with ThreadPoolExecutor(CONTEXTS_AT_ONCE) as pool:
            asked = [pool.submit(ask, context) for context in contexts]
        failures = [failure for future in asked if (failure := future.exception())]
        for failure in failures:
            if len(failures) == len(asked) or not isinstance(failure, SkyfleetError):
                # Whoever asks is waiting for an answer, and would not want a minute of retries.
                raise DeniedError(str(failure)) if isinstance(failure, TransientError) else failure
            say(f"Left out: {failure}")
        return [future.result() for future in asked if not future.exception()]
