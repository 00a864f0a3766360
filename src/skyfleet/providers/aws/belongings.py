"""What an attempt can leave in a region besides its instances."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from skyfleet.lifecycle.reports import Belonging
from skyfleet.providers.aws.errors import ForbiddenError, MissingError
from skyfleet.providers.aws.region import Region, attempt_of
from skyfleet.providers.aws.sessions import Object


class _Kind(NamedTuple):
    listing: str
    key: str
    id_key: str
    deletion: str
    narrowing: Object = {}


# In the order in which they can be deleted.
KINDS = {
    "address": _Kind("describe_addresses", "Addresses", "AllocationId", "release_address"),
    "disk": _Kind("describe_volumes", "Volumes", "VolumeId", "delete_volume", {"MaxResults": 500}),
    "image": _Kind("describe_images", "Images", "ImageId", "deregister_image", {"Owners": ["self"]}),
    "snapshot": _Kind(
        "describe_snapshots", "Snapshots", "SnapshotId", "delete_snapshot", {"OwnerIds": ["self"]}
    ),
    "placement group": _Kind(
        "describe_placement_groups", "PlacementGroups", "GroupName", "delete_placement_group"
    ),
    "security group": _Kind(
        "describe_security_groups", "SecurityGroups", "GroupId", "delete_security_group", {"MaxResults": 1000}
    ),
}


def listed(region: Region, filters: list[Object], kinds: Iterable[str] = KINDS) -> Iterator[Belonging]:
    for name in kinds:
        kind = KINDS[name]
        with contextlib.suppress(ForbiddenError):  # a policy without that feature's rights has made none
            for thing in region.items(kind.listing, kind.key, Filters=filters, **kind.narrowing):
                # An attached disk goes with its instance.
                if (attempt_id := attempt_of(thing)) and not thing.get("Attachments"):
                    yield Belonging(id=thing[kind.id_key], kind=name, attempt_id=attempt_id)


def discard(region: Region, belonging: Belonging) -> None:
    kind = KINDS[belonging.kind]
    with contextlib.suppress(MissingError):
        region.call(kind.deletion, **{kind.id_key: belonging.id})
