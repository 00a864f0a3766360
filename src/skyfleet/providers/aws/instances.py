"""An attempt's instances: bringing all of them up, listing them, and stopping or ending them."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from uuid import UUID

from skyfleet.errors import SkyfleetError
from skyfleet.lifecycle.reports import Belonging, Node, NodeState
from skyfleet.lifecycle.status import details
from skyfleet.providers.aws import (
    belongings,
    disks,
    installing,
    listing,
    machine_images,
    preparing,
    reaching,
    volumes,
)
from skyfleet.providers.aws.errors import MissingError
from skyfleet.providers.aws.launches import Launch, Launches
from skyfleet.providers.aws.region import ATTEMPT, Region, tag_of
from skyfleet.providers.aws.run_parameters import ABANDONED_SECONDS
from skyfleet.providers.aws.sessions import Object
from skyfleet.providers.aws.settings import Settings
from skyfleet.providers.errors import DeniedError, OutOfCapacityError
from skyfleet.providers.protocol import LaunchOrder, ProviderContext
from skyfleet.providers.remote import dialling, orders
from skyfleet.providers.remote.logins import Login
from skyfleet.task.fields import as_list
from skyfleet_proto.agent_pb2 import AutostopRequest
from skyfleet_proto.host_pb2 import NodeOrder

RECORD = "record"
IDS_AT_ONCE = 500
SEEN_SECONDS = 1800
# An image can take this long to pull.
STARTING_SECONDS = 3600
_METADATA = "http://169.254.169.254"
_NODE_TAG = "skyfleet:instance"


class Instances:
    def __init__(self, context: ProviderContext, region: Region, settings: Settings) -> None:
        self._context, self._region, self._settings = context, region, settings
        self.launches = Launches(context)

    def bring_up(self, order: LaunchOrder) -> list[Node]:
        launch = self.launches.states.get(order.attempt_id.hex)
        launch = launch or preparing.prepare(self._region, self.launches, order, self._settings)
        if launch.is_ending:
            raise OutOfCapacityError(launch.failure or "its instances were terminated")
        try:
            return self._go_on(order, launch) if launch.instance_ids else self._run(order, launch)
        except OutOfCapacityError as error:
            self.launches.states.update(order.attempt_id.hex, failure=str(error))
            with contextlib.suppress(SkyfleetError):  # then it is the reaper's
                self.terminate(order.attempt_id)
            raise

    def observe(self, attempt_id: UUID | None) -> list[Node]:
        if attempt_id:
            launch = self.launches.states.get(attempt_id.hex)
            return listing.nodes_of(attempt_id, self.listed(attempt_id), launch, time.time())
        launches = {UUID(key): launch for key, launch in self.launches.states.all().items()}
        listed, now = listing.by_attempt(self._region), time.time()
        for each, launch in launches.items():
            if listed[each] and now > max(launch.asked_at, launch.seen_at) + SEEN_SECONDS:
                self.launches.states.update(each.hex, seen_at=now)
        return [
            node
            for each in sorted(listed.keys() | launches.keys())
            for node in listing.nodes_of(each, listed[each], launches.get(each), now)
        ]

    def terminate(self, attempt_id: UUID) -> None:
        if installation := installing.under_way(attempt_id):
            installation.cancel()
        launch = self.launches.states.update(attempt_id.hex, is_ending=True)
        listed = self.listed(attempt_id)
        self._tell("terminate_instances", [each for each in listed if not listing.is_ended(each)])
        seen = {each["InstanceId"] for each in listed}
        if launch and (unlisted := [each for each in launch.instance_ids if each not in seen]):
            # Apart, since one unknown id fails a whole call. They stay listed as booting until this works.
            with contextlib.suppress(MissingError):
                self._region.call("terminate_instances", InstanceIds=unlisted)
                self.launches.states.update(attempt_id.hex, asked_at=0)

    def stop(self, attempt_id: UUID) -> None:
        if running := self._in_state(attempt_id, "running"):
            self._tell("stop_instances", running)
            self.launches.states.update(attempt_id.hex, started_at=0)

    def start(self, attempt_id: UUID) -> None:
        self._tell("start_instances", self._in_state(attempt_id, "stopped"))
        self.launches.states.update(attempt_id.hex, started_at=time.time())

    def keep_disks_on_power_off(self, attempt_id: UUID, keep: bool) -> None:
        launch = self.launches.states.get(attempt_id.hex)
        if launch and launch.ends_at_power_off == keep:
            for instance in self.listed(attempt_id):
                if instance.get("InstanceLifecycle") != "spot" and not listing.is_ended(instance):
                    self._region.call(
                        "modify_instance_attribute",
                        InstanceId=instance["InstanceId"],
                        InstanceInitiatedShutdownBehavior={"Value": "stop" if keep else "terminate"},
                    )
            self.launches.states.update(attempt_id.hex, ends_at_power_off=not keep)

    def belongings(self) -> list[Belonging]:
        """A launch's record comes last of all, since it keeps the region in view."""
        found = list(belongings.listed(self._region, self._region.ours(ATTEMPT)))
        busy = {each.attempt_id for each in found}
        launches = self.launches.states.all()
        for key in self.launches.particulars.names():
            is_settled = (
                key not in launches or time.time() > launches[key].asked_at + listing.UNLISTED_SECONDS
            )
            if is_settled and UUID(key) not in busy:
                found.append(Belonging(id=key, kind=RECORD, attempt_id=UUID(key)))
        return found

    def discard(self, belonging: Belonging) -> None:
        if belonging.kind != RECORD:
            belongings.discard(self._region, belonging)
            return
        launch = self.launches.states.get(belonging.id)
        for instance_id in launch.instance_ids if launch else ():
            dialling.pins_in(self._context.records).remove(Login(name="", host=instance_id, user="").path)
        self.launches.states.remove(belonging.id)
        self.launches.particulars.remove(belonging.id)

    def listed(self, attempt_id: UUID) -> list[Object]:
        return listing.instances_of(self._region, attempt_id)

    def _run(self, order: LaunchOrder, launch: Launch) -> list[Node]:
        reply = self._region.call(
            "run_instances", **self.launches.particulars_of(order.attempt_id).parameters
        )
        made = sorted(reply["Instances"], key=lambda instance: instance["AmiLaunchIndex"])
        known = {"instance_ids": [instance["InstanceId"] for instance in made], "asked_at": time.time()}
        self.launches.states.update(order.attempt_id.hex, **known)
        nodes = listing.nodes_of(order.attempt_id, made, launch.model_copy(update=known), time.time())
        _require_all(order, nodes)
        return nodes

    def _go_on(self, order: LaunchOrder, launch: Launch) -> list[Node]:
        if launch.failure:
            raise DeniedError(launch.failure)
        if installation := installing.under_way(order.attempt_id):
            installation.asked_at = time.monotonic()
        listed = self.listed(order.attempt_id)
        nodes = listing.nodes_of(order.attempt_id, listed, launch, time.time())
        _require_all(order, nodes)
        if launch.is_ready:
            return nodes
        self._require_hope(order, launch, nodes)
        if not installation and len(listed) == order.num_nodes and self._equip(order, listed):
            key = self.launches.particulars_of(order.attempt_id).private_key
            by_id = {instance["InstanceId"]: instance for instance in listed}
            wanted = {
                reaching.login_to(self._region.name, node, self._settings, key): self._node_order(
                    order, node, by_id[node.id]
                )
                for node in nodes
            }
            installing.Installation(self._context, self.launches.states, order.attempt_id, order.wake).begin(
                wanted
            )
        return nodes

    def _require_hope(self, order: LaunchOrder, launch: Launch, nodes: Sequence[Node]) -> None:
        """A server that has been away gets a moment to try for itself."""
        limit = STARTING_SECONDS if launch.is_reached else self._settings.provision.ssh_timeout
        installation = installing.under_way(order.attempt_id)
        has_tried = (
            installation.has_tried_for(limit)
            if installation
            else not all(reaching.address_of(node, self._settings) for node in nodes)
        )
        if has_tried and time.time() > launch.asked_at + limit:
            raise DeniedError(
                f"The nodes did not come up in {limit} s: {details(nodes) or 'SSH does not answer'}."
            )

    def _equip(self, order: LaunchOrder, listed: Sequence[Object]) -> bool:
        """Gives them their volumes and addresses. False until they have all that they need."""
        is_ready = True
        for instance in listed:
            is_running = instance["State"]["Name"] == "running"
            is_ready &= (
                volumes.attach(self._region, instance, order.volumes) if is_running else not order.volumes
            )
            if not (self._settings.use_internal_ips or instance.get("PublicIpAddress")):
                is_ready = False
                if is_running and len(instance["NetworkInterfaces"]) > 1:
                    self._give_address(order, instance)
        return is_ready

    def _give_address(self, order: LaunchOrder, instance: Object) -> None:
        region, instance_id = self._region, instance["InstanceId"]
        ours = region.call("describe_addresses", Filters=region.ours(ATTEMPT, order.attempt_id))["Addresses"]
        address = next((each for each in ours if tag_of(each, _NODE_TAG) == instance_id), None)
        if address is None:
            tags = preparing.tags_of(order, self._settings) | {_NODE_TAG: instance_id}
            address = region.call(
                "allocate_address", Domain="vpc", TagSpecifications=region.tagging(tags, "elastic-ip")
            )
        places = {
            (each["Attachment"].get("NetworkCardIndex", 0), each["Attachment"]["DeviceIndex"]): each
            for each in instance["NetworkInterfaces"]
        }
        primary = places[0, 0]["NetworkInterfaceId"]
        region.call("associate_address", AllocationId=address["AllocationId"], NetworkInterfaceId=primary)

    def _node_order(self, order: LaunchOrder, node: Node, instance: Object) -> NodeOrder:
        container = machine_images.container_of(order.resources, self._region.name)
        resources = order.resources.model_copy(
            update={"image_id": {"docker": container} if container else {}}
        )
        written = as_list(order.settings.get("docker", {}).get("run_options") or [])
        if any(each.get("InterfaceType", "").startswith("efa") for each in instance["NetworkInterfaces"]):
            written = [*written, "--device=/dev/infiniband", "--ulimit=memlock=-1"]
        in_container = dataclasses.replace(
            order, resources=resources, settings={"docker": {"run_options": written}}
        )
        told = orders.node_order(self._context.deployment_id, in_container)
        # It has the machine to itself, so nothing is counted.
        told.cpus = told.memory = 0
        told.index, told.agent.ip, told.agent.port = node.index, node.ip, node.agent_port
        told.gpus.extend(node.gpus)
        if order.offer.use_spot:
            told.agent.ec2_metadata_url = _METADATA
        if node.index == 0 and (autostop := order.resources.autostop):
            seconds = max(ABANDONED_SECONDS, 60 * autostop.idle_minutes)
            told.agent.first_autostop.MergeFrom(AutostopRequest(idle_seconds=seconds, down=autostop.down))
        told.machine.SetInParent()
        told.machine.first_commands.extend(self._settings.first_commands)
        attached = {each["DeviceName"]: each["Ebs"]["VolumeId"] for each in instance["BlockDeviceMappings"]}
        for device, mount in disks.by_device(order.volumes).items():
            paths = disks.paths_on_node(device, attached[device])
            told.machine.disks.add(
                devices=paths,
                folder=disks.folder_of(mount),
                may_format=mount.is_ephemeral or mount.volume.is_blank,
            )
        return told

    def _in_state(self, attempt_id: UUID, state: str) -> list[Object]:
        return [each for each in self.listed(attempt_id) if each["State"]["Name"] == state]

    def _tell(self, method: str, instances: Sequence[Object]) -> None:
        ids = [instance["InstanceId"] for instance in instances]
        for start in range(0, len(ids), IDS_AT_ONCE):
            self._region.call(method, InstanceIds=ids[start : start + IDS_AT_ONCE])


def _require_all(order: LaunchOrder, nodes: Sequence[Node]) -> None:
    lost = [node for node in nodes if node.state in (NodeState.ENDED, NodeState.STOPPED)]
    if any(node.detail.startswith("Client.Inva") or "Client.InternalError" in node.detail for node in lost):
        raise DeniedError(
            f"AWS ended the launch, as it does when a disk's KMS key is denied: {details(lost)}."
        )
    if lost or len(nodes) < order.num_nodes:
        raise OutOfCapacityError(f"an instance ended as it started: {details(lost) or 'it is not listed'}")
