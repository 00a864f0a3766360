import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from uuid import UUID

from skyfleet.errors import NotFoundError, TransientError
from skyfleet.lifecycle.reports import Node
from skyfleet.placement.fit import NoOfferError
from skyfleet.providers import images, sizing
from skyfleet.providers.errors import DeniedError, no_offer_in
from skyfleet.providers.protocol import Endpoints, LaunchOrder, ProviderContext
from skyfleet.providers.remote import dialling, forwarding, orders
from skyfleet.providers.ssh.hosts import HOST_PREFIX, Hosts
from skyfleet.providers.ssh.nodes import Nodes, host_of
from skyfleet.providers.ssh.pools import Pool
from skyfleet.providers.ssh.settings import SSH, Settings
from skyfleet.schemas.offers import Host, Offer
from skyfleet.schemas.pools import PoolSpec
from skyfleet.task.fields import suggest
from skyfleet.task.resources import Resources
from skyfleet_proto.host_pb2 import HostRequest

_REFUSED = ("instance_type", "use_spot", "local_disk", "zone", "accelerator_args")
_IGNORED = ("disk_size", "disk_tier", "network_tier", "labels")


class SshProvider:
    """GPUs are exclusive. CPUs and memory are counted, and not enforced."""

    display_name = "SSH"
    listing_factor = 3

    def __init__(self, context: ProviderContext) -> None:
        self._context = context

    def check(self, say: Callable[[str], None]) -> None:
        if not self.usual_scopes():
            raise DeniedError(
                "It has no pools.", "List hosts in ~/.sky/ssh_node_pools.yaml, and run 'skyfleet ssh up'."
            )
        hosts = self.hosts(None, say)
        problems = {f"{host.region}/{host.name}: {host.problem}" for host in hosts if host.problem}
        if all(host.problem for host in hosts):
            raise DeniedError(
                "\n".join(sorted(problems)), "Mend a host, or the pools' file and run 'skyfleet ssh up'."
            )
        for problem in sorted(problems):
            say(f"Left out: {problem}")

    def capacity(self) -> list[Offer]:
        offers = [
            offer
            for pool in self.usual_scopes()
            for machine in self._machines(pool)
            for offer in machine.as_offers(_place(pool))
        ]
        return list({offer.model_dump_json(): offer for offer in offers}.values())

    def offers(self, resources: Resources, num_nodes: int) -> list[Offer]:
        """From what the hosts last said of themselves, so one that is down is a shortage and not a misfit."""
        if refused := [key for key in resources.changed() if key in _REFUSED]:
            raise NoOfferError(f"it cannot honour {' or '.join(refused)}")
        offers, failures = [], {}
        for pool in self._named(resources.region):
            try:
                images.require_a_container(resources, pool)
                offers.append(
                    self._settings(pool).pricing.applied_to(self._fit(resources, num_nodes, pool), resources)
                )
            except NoOfferError as error:
                failures[pool] = error
        if not offers:
            raise no_offer_in(failures)
        return sorted(offers, key=lambda offer: offer.price)

    def caveats(self, resources: Resources, mount_paths: Sequence[str]) -> list[str]:
        settings = self._settings(resources.region)
        settings.refuse_what_cannot_be_honoured()
        ignored = [key for key in resources.changed() if key in _IGNORED]
        ignored += [
            f"ssh.{key}" for key in ("custom_metadata", "provision_timeout") if hasattr(settings, key)
        ]
        return [f"{key} has no effect on an SSH pool." for key in ignored]

    def scope_of(self, offer: Offer) -> str:
        return offer.region or ""

    def usual_scopes(self) -> list[str]:
        if not (pools := self.pools()):
            return []
        allowed = self._settings(None).allowed_node_pools
        return pools if allowed == "all" else [pool for pool in allowed if pool in pools]

    def launch(self, order: LaunchOrder) -> list[Node]:
        return self._nodes().bring_up(order)

    def observe(self, attempt_id: UUID | None = None) -> list[Node]:
        return self._nodes().observe(attempt_id)

    def terminate(self, attempt_id: UUID) -> None:
        self._nodes().terminate(attempt_id)

    def stop(self, attempt_id: UUID) -> None:
        self._nodes().stop(attempt_id)

    def start(self, attempt_id: UUID) -> None:
        self._nodes().start(attempt_id)

    def upgrade(self, node: Node) -> None:
        for problem in (
            self._nodes().tell([host_of(node)], HostRequest.UPGRADE, node.attempt_id).failures.values()
        ):
            raise TransientError(problem)

    @contextlib.asynccontextmanager
    async def connect(self, node: Node) -> AsyncIterator[str]:
        hosts = await asyncio.to_thread(Hosts, self._context, self._context.scope)
        async with forwarding.reach(hosts.link(host_of(node)), node) as target:
            yield target

    def open_ports(self, head: Node, ports: Sequence[int], /) -> None:
        """A node is on its host's network, whose firewall is the owner's."""

    def endpoints(self, head: Node, ports: Sequence[int], /) -> Endpoints:
        return orders.endpoints(head, ports)

    def hosts(self, region: str | None, say: Callable[[str], None]) -> list[Host]:
        pools = [self._existing(region)] if region else self.usual_scopes()
        return [host for pool in pools for host in Pool(self._context, pool).describe()]

    def pools(self) -> list[str]:
        return sorted({key.split("/")[1] for key in self._context.records.keys(HOST_PREFIX)})

    def set_pool(self, name: str, spec: PoolSpec, say: Callable[[str], None]) -> None:
        Pool(self._context, name).set_hosts(spec, say)

    def remove_pool(self, name: str, say: Callable[[str], None]) -> None:
        Pool(self._context, self._existing(name)).remove(say)

    def cordon(self, pool: str, host: str, is_cordoned: bool) -> None:
        Pool(self._context, self._existing(pool)).cordon(host, is_cordoned)

    def evict(self, pool: str, host: str) -> list[str]:
        return Pool(self._context, pool).evict(host)

    def pools_with(self, host: str) -> list[str]:
        return [pool for pool in self.pools() if host in Hosts(self._context, pool).by_name]

    def forget_host_key(self, host: str) -> bool:
        return dialling.forget_host_key(self._context.records, host)

    def _fit(self, resources: Resources, num_nodes: int, pool: str) -> Offer:
        try:
            return sizing.node_for(resources, num_nodes, self._machines(pool), _place(pool))
        except NoOfferError:
            nodes = Nodes(self._context, pool)
            unseen = [
                name for name, host in nodes.hosts.by_name.items() if not (host.machine and host.machine.gpus)
            ]
        # A host may have come up, or had its driver mended, since it was last asked.
        failures = nodes.tell(unseen, HostRequest.PROBE, None).failures
        try:
            return sizing.node_for(resources, num_nodes, self._machines(pool), _place(pool))
        except NoOfferError as error:
            never = [why for name, why in failures.items() if not nodes.hosts.by_name[name].machine]
            raise type(error)("; ".join([str(error), *never[:3]])) from None

    def _machines(self, pool: str) -> list[sizing.Machine]:
        return [host.machine for host in Hosts(self._context, pool).by_name.values() if host.machine]

    def _nodes(self) -> Nodes:
        return Nodes(self._context, self._context.scope)

    def _settings(self, pool: str | None) -> Settings:
        return Settings.of(self._context.settings(pool))

    def _named(self, region: str | None) -> list[str]:
        pools = self.usual_scopes()
        if region and region not in pools:
            raise NoOfferError(f"there is no pool {region}; {suggest(region, pools, 'the pools are')}")
        return [region] if region else pools

    def _existing(self, pool: str) -> str:
        if pool not in (pools := self.pools()):
            others = f"; {suggest(pool, pools, 'the pools are')}" if pools else "."
            raise NotFoundError(f"There is no pool {pool}{others}")
        return pool


def _place(pool: str) -> Offer:
    return Offer(cloud=SSH, region=pool, cpus=0, memory=0)
