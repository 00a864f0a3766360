"""EBS volumes that outlive clusters."""

import contextlib
import time
from collections.abc import Sequence
from uuid import UUID

from skyfleet.errors import ResourcesUnavailableError, TransientError
from skyfleet.lifecycle.volumes import KnownVolume, MountedVolume
from skyfleet.providers.aws import disks, listing, network
from skyfleet.providers.aws.errors import MissingError
from skyfleet.providers.aws.region import VOLUME, Region, attempt_of, filters, require_usable_as_tags
from skyfleet.providers.aws.sessions import Object
from skyfleet.providers.aws.settings import AWS, Settings
from skyfleet.providers.errors import DeniedError, GoneError
from skyfleet.task import infra


def locate(region: Region, volume: KnownVolume) -> KnownVolume:
    spec, handle, size, zone = volume.spec, "", volume.spec.size, volume.spec.place["zone"]
    require_usable_as_tags(spec.labels)
    if spec.use_existing:
        found = _listed(
            region, filters({"volume-id" if spec.name.startswith("vol-") else "tag:Name": [spec.name]})
        )
        if len(found) != 1:
            raise DeniedError(
                f"{region.name} has {len(found) or 'no'} volumes whose id or Name is {spec.name}."
            )
        handle, size, zone = found[0]["VolumeId"], found[0]["Size"], found[0]["AvailabilityZone"]
    named = network.zone_named(region, zone)
    placed = spec.model_copy(update={"infra": infra.join(AWS, region.name, named["ZoneName"]), "size": size})
    return volume.model_copy(update={"spec": placed, "handle": handle, "zone_id": named["ZoneId"]})


def create(region: Region, volume: KnownVolume, settings: Settings) -> str | None:
    spec = volume.spec
    shape = disks.shape(spec.size or 1, spec.config.disk_tier, settings.disk_encrypted)
    tags = {"Name": spec.name} | settings.labels | spec.labels | {VOLUME: str(volume.id)}
    found = _listed(region, region.ours(VOLUME, volume.id)) or [
        region.call(
            "create_volume",
            ClientToken=volume.id.hex,
            AvailabilityZone=spec.place["zone"],
            Size=shape.pop("VolumeSize"),
            TagSpecifications=region.tagging(tags, "volume"),
            **shape,
        )
    ]
    if found[0]["State"] == "error":
        raise DeniedError(f"AWS could not create the volume {spec.name}.")
    return None if found[0]["State"] == "creating" else found[0]["VolumeId"]


def users(region: Region, volume: KnownVolume) -> dict[str, UUID | None]:
    found = _listed(region, filters({"volume-id": [volume.handle]}))
    if not found:
        raise GoneError(f"The volume {volume.spec.name}, {volume.handle}, is no longer in {region.name}.")
    ids = [attachment["InstanceId"] for attachment in found[0].get("Attachments", ())]
    holders = listing.instances(region, filters({"instance-id": ids})) if ids else ()
    return {
        f"instance {each['InstanceId']}": attempt_of(each) for each in holders if not listing.is_ended(each)
    }


def delete(region: Region, volume: KnownVolume) -> bool:
    found = _listed(region, region.ours(VOLUME, volume.id))
    if any(each.get("Attachments") for each in found):
        return False
    if found and all(each["State"].startswith("delet") for each in found):
        return True
    for volume_id in {each["VolumeId"] for each in found} or filter(None, [volume.handle]):
        with contextlib.suppress(MissingError):
            region.call("delete_volume", VolumeId=volume_id)
            return True
    return time.time() > volume.asked_at + listing.UNLISTED_SECONDS


def attach(region: Region, instance: Object, mounts: Sequence[MountedVolume]) -> bool:
    """True once the instance lists them all."""
    present = {each["DeviceName"] for each in instance["BlockDeviceMappings"]}
    lacking = {device: mount for device, mount in disks.by_device(mounts).items() if device not in present}
    for device, mount in lacking.items():
        if not mount.is_ephemeral:
            try:
                region.call(
                    "attach_volume",
                    Device=device,
                    InstanceId=instance["InstanceId"],
                    VolumeId=mount.volume.handle,
                )
            except TransientError:  # it may still be on an instance that is shutting down
                if others := users(region, mount.volume).keys() - {f"instance {instance['InstanceId']}"}:
                    raise ResourcesUnavailableError(
                        f"The volume {mount.volume.spec.name} is in use by {min(others)}."
                    ) from None
    return not lacking


def _listed(region: Region, wanted: list[Object]) -> list[Object]:
    return list(region.items("describe_volumes", "Volumes", Filters=wanted))
