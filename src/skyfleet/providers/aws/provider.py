import asyncio
import contextlib
import functools
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO
from uuid import UUID

from skyfleet.errors import ConflictError, SkyfleetError, TransientError
from skyfleet.lifecycle.reports import Belonging, Node
from skyfleet.lifecycle.volumes import KnownVolume, MountedVolume
from skyfleet.placement.fit import NoOfferError
from skyfleet.providers.aws import (
    bucket_keys,
    catalog,
    disks,
    errors,
    machine_images,
    network,
    preparing,
    reaching,
    rights,
    volumes,
)
from skyfleet.providers.aws.instances import Instances
from skyfleet.providers.aws.launches import Launch, Launches
from skyfleet.providers.aws.region import Region, require_usable_as_tags
from skyfleet.providers.aws.reservations import reservation_for
from skyfleet.providers.aws.sessions import Session, session_for
from skyfleet.providers.aws.settings import AWS, LOCAL_CREDENTIALS, Settings
from skyfleet.providers.errors import DeniedError, UnreachableError
from skyfleet.providers.protocol import Endpoints, Keys, LaunchOrder, ProviderContext
from skyfleet.providers.remote import forwarding, links
from skyfleet.providers.remote.runtime import RemoteRuntime
from skyfleet.schemas.offers import Offer
from skyfleet.task.buckets import S3
from skyfleet.task.resources import Resources
from skyfleet_proto.agent_pb2 import Link
from skyfleet_proto.conventions import address
from skyfleet_proto.host_pb2 import HostRequest, HostView, NodeOrder

_EXPIRING = (
    "Warning: the server's AWS credentials expire, and only a person can renew them. Then jobs run on, "
    "but nothing can be recovered or terminated. For a long job, give the server a role or lasting keys."
)


class AwsProvider:
    display_name = "AWS"
    listing_factor = 3

    def __init__(self, context: ProviderContext) -> None:
        self._context = context

    @classmethod
    def write_catalog(cls, into: IO[str], regions: Sequence[str], say: Callable[[str], None]) -> None:
        catalog.write_catalog(into, regions, say)

    def check(self, say: Callable[[str], None]) -> None:
        self._session.regions()
        rights.require(self._session, say)
        reaching.require_a_way_in(self._settings(None))
        if self._session.will_expire:
            say(_EXPIRING)

    def offers(self, resources: Resources, num_nodes: int) -> Iterable[Offer]:
        if resources.use_spot and resources.autostop and not resources.autostop.down:
            raise NoOfferError("a spot machine cannot be stopped, so autostop needs --down")
        for image in filter(
            None, (machine_images.named_ami(resources, at) for at in resources.image_id if at != "docker")
        ):
            if not image.startswith("ami-"):
                raise NoOfferError(f"{image} is not an AMI's id; for a container, write docker:{image}")
        undriven = machine_images.WITHOUT_A_DRIVER.intersection(resources.accelerators or ())
        if undriven and not any(image.startswith("ami-") for image in resources.image_id.values()):
            raise NoOfferError(
                f"the default image has no driver for {min(undriven)}; give an image_id that has"
            )
        try:
            enabled = set(self._session.regions())
        except TransientError as error:  # unless AWS was named, other providers should not wait for it
            raise error if resources.cloud else NoOfferError(str(error)) from None
        priced = self._context.market.offers(AWS, resources)
        is_allowed = functools.cache(lambda region: region in enabled and self._is_allowed(region))
        offers: Iterator[Offer] = (offer for offer in priced if is_allowed(offer.region))
        if (first := next(offers, None)) is None:
            raise NoOfferError(
                "what fits is sold only in regions that the account or the config has not enabled"
            )
        return self._reserved_first(itertools.chain([first], offers), num_nodes)

    def caveats(self, resources: Resources, mount_paths: Sequence[str]) -> list[str]:
        settings = self._settings(resources.region)
        reaching.require_a_way_in(settings)
        require_usable_as_tags(settings.labels | resources.labels)
        if LOCAL_CREDENTIALS in str(settings.remote_identity) and not self._context.is_standalone:
            raise DeniedError(
                "aws.remote_identity: LOCAL_CREDENTIALS would give a shared server's credentials to the "
                "node. Name an instance profile instead."
            )
        found = ["accelerator_args has no effect on AWS."] * bool(resources.accelerator_args)
        if settings.needs_ssm and not settings.remote_identity:
            found.append(
                "Session Manager reaches a node only with a remote_identity, or Default Host Management."
            )
        if resources.ports and settings.security_group_name:
            found.append(
                "A security group that the config names is never changed, so it must allow these ports."
            )
        if resources.network_tier == "best" and resources.instance_type and resources.region:
            region = self._region_named(resources.region)
            if not preparing.cards_with_efa(region, resources.instance_type):
                found.append(
                    f"{resources.instance_type} has no EFA, so its nodes are only placed close together."
                )
        return found + [_EXPIRING] * self._session.will_expire

    def scope_of(self, offer: Offer) -> str:
        return f"{self._session.identity().account}/{offer.region}"

    def usual_scopes(self) -> list[str]:
        if not self.has_keys():
            return []
        try:
            return [f"{self._session.identity().account}/{region}" for region in self._session.regions()]
        except TransientError as error:
            raise DeniedError(str(error)) from None

    def launch(self, order: LaunchOrder) -> list[Node]:
        return Instances(self._context, self._region, Settings.of(order.settings)).bring_up(order)

    def observe(self, attempt_id: UUID | None = None) -> list[Node]:
        return self._instances.observe(attempt_id)

    def terminate(self, attempt_id: UUID) -> None:
        self._instances.terminate(attempt_id)

    def stop(self, attempt_id: UUID) -> None:
        self._instances.stop(attempt_id)

    def start(self, attempt_id: UUID) -> None:
        self._instances.start(attempt_id)

    def keep_disks_on_power_off(self, attempt_id: UUID, keep: bool) -> None:
        self._instances.keep_disks_on_power_off(attempt_id, keep)

    def belongings(self) -> list[Belonging]:
        return self._instances.belongings()

    def discard(self, belonging: Belonging) -> None:
        self._instances.discard(belonging)

    @contextlib.asynccontextmanager
    async def connect(self, node: Node) -> AsyncIterator[str]:
        async with forwarding.reach(await asyncio.to_thread(self._link, node), node) as target:
            yield target

    def upgrade(self, node: Node) -> None:
        named = NodeOrder(deployment=self._context.deployment_id.hex, attempt=node.attempt_id.hex)
        runtime = RemoteRuntime(self._link(node), self._context.bundles, "~")
        request = HostRequest(action=HostRequest.UPGRADE, node=named)
        links.wait_for(runtime.call("pool", request, HostView, any_build=False))

    def open_ports(self, head: Node, ports: Sequence[int], /) -> None:
        if group_id := self._launch_of(head.attempt_id).own_group_id:
            network.open_ports(self._region, group_id, ports)

    def endpoints(self, head: Node, ports: Sequence[int], /) -> Endpoints:
        remark = "These are private addresses. From elsewhere, use 'skyfleet port-forward'." * (
            not head.public_ip
        )
        return Endpoints({port: address(head.public_ip or head.ip, port) for port in ports}, remark)

    def image_of(self, attempt_id: UUID, token: UUID) -> str | None:
        for instance in self._instances.listed(attempt_id):
            if instance["AmiLaunchIndex"] == 0:
                return machine_images.image_of(self._region, instance, token)
        raise ConflictError("The cluster to be cloned has lost its head node.")

    def discard_image(self, token: UUID) -> None:
        machine_images.discard_image(self._region, token)

    def locate_volume(self, volume: KnownVolume) -> KnownVolume:
        place = volume.spec.place
        name = place["region"] or self._session.region
        if name not in self._session.regions():
            raise DeniedError(f"This account has no region {name}.")
        scope = f"{self._session.identity().account}/{name}"
        return volumes.locate(self._region_named(name), volume).model_copy(update={"scope": scope})

    def create_volume(self, volume: KnownVolume) -> str | None:
        return volumes.create(self._region, volume, self._settings(self._region.name))

    def volume_users(self, volume: KnownVolume) -> dict[str, UUID | None]:
        return volumes.users(self._region, volume)

    def delete_volume(self, volume: KnownVolume) -> bool:
        return volumes.delete(self._region, volume)

    def volume_links(self, mounts: Sequence[MountedVolume]) -> list[Link]:
        return [Link(path=each.path, folder=disks.folder_of(each), sub_path=each.sub_path) for each in mounts]

    def has_identity(self, attempt_id: UUID, store: str) -> bool:
        return store == S3 and self._launch_of(attempt_id).has_role

    def has_keys(self) -> bool:
        return session_for(self._context.account, self._settings(None)) is not None

    def s3_place(self) -> tuple[str, str | None]:
        endpoint: str = self._session.client(S3, self._session.region).meta.endpoint_url
        return self._session.region, None if ".amazonaws.com" in endpoint else endpoint

    def own_keys(self) -> Keys:
        return self._session.keys()

    def keys_for(self, bucket: str, path: str, read_only: bool) -> Keys:
        return bucket_keys.keys_for(
            self._session, self._settings(None).bucket_role_arn, bucket, path, read_only
        )

    def credential_files(self, attempt_id: UUID) -> dict[str, bytes]:
        if not (self._context.is_standalone and self._launch_of(attempt_id).lends_credentials):
            return {}
        keys = self.own_keys()
        values = {
            "access_key_id": keys.key_id,
            "secret_access_key": keys.secret,
            "session_token": keys.session,
        }
        lines = [f"aws_{name} = {value}\n" for name, value in values.items() if value]
        return {"~/.aws/credentials": "".join(["[default]\n", *lines]).encode()}

    @functools.cached_property
    def _session(self) -> Session:
        if session := session_for(self._context.account, self._settings(None)):
            return session
        raise DeniedError(
            "The server has no AWS credentials.",
            f"{errors.LOG_IN} For the role of the server's own machine, set aws.use_instance_role.",
        )

    @property
    def _region(self) -> Region:
        """Another account would list nothing, and its clusters would be taken for gone."""
        account, _, name = self._context.scope.partition("/")
        if (current := self._session.identity().account) != account:
            raise DeniedError(
                f"It is in AWS account {account}, and the server's credentials are now for {current}.",
                "Switch back to that account's credentials.",
            )
        return self._region_named(name)

    @property
    def _instances(self) -> Instances:
        return Instances(self._context, region := self._region, self._settings(region.name))

    def _region_named(self, name: str) -> Region:
        return Region(self._session, name, self._context.deployment_id)

    def _settings(self, region: str | None) -> Settings:
        return Settings.of(self._context.settings(region))

    def _launch_of(self, attempt_id: UUID) -> Launch:
        if launch := self._instances.launches.states.get(attempt_id.hex):
            return launch
        raise DeniedError("The server has no record of this launch.")

    def _link(self, node: Node) -> links.Link:
        """It asks AWS nothing, so a running cluster stays usable when the credentials do not."""
        name = self._context.scope.partition("/")[2]
        settings = self._settings(name)
        if not reaching.address_of(node, settings):
            raise UnreachableError(f"{node.id} has no address")
        key = Launches(self._context).particulars_of(node.attempt_id).private_key
        return links.link_to(reaching.login_to(name, node, settings, key), self._context.records)

    def _is_allowed(self, region: str) -> bool:
        """A proxy command for each region leaves out the regions that it does not name."""
        proxies = self._settings(None).ssh_proxy_command
        is_reached = not isinstance(proxies, dict) or region in proxies
        return is_reached and not self._context.settings(region).get("disabled")

    def _reserved_first(self, offers: Iterable[Offer], num_nodes: int) -> Iterable[Offer]:
        settings = self._settings(None)
        if not (settings.specific_reservations or settings.prioritize_reservations):
            return offers

        def is_reserved(offer: Offer) -> bool:
            with contextlib.suppress(SkyfleetError):  # one region's trouble must not hide the others' offers
                return bool(
                    reservation_for(self._region_named(offer.region or ""), settings, offer, num_nodes)
                )
            return False

        every = list(offers)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(is_reserved, {offer.region: offer for offer in every}.values()))
        return sorted(every, key=lambda offer: not is_reserved(offer))
