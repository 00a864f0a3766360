"""The container image that a task names."""

import re

from skyfleet.placement.fit import NoOfferError
from skyfleet.providers.protocol import LaunchOrder
from skyfleet.task.infra import ANY
from skyfleet.task.resources import Resources


def named_image(resources: Resources, region: str) -> str | None:
    images = resources.image_id
    return images.get("docker") or images.get(region) or images.get(ANY)


def require_a_container(resources: Resources, region: str) -> None:
    """With no provider named, a bare id may be meant for some cloud's machines."""
    image = named_image(resources, region)
    if resources.image_id and not image:
        raise NoOfferError(f"image_id has no image for {region}")
    if image and not (resources.cloud or image.startswith("docker:") or "docker" in resources.image_id):
        raise NoOfferError(f"{image} is not a container image; write docker:{image} if it is")


def registry_of(image: str) -> str | None:
    first, _, rest = image.partition("/")
    return first if rest and ("." in first or ":" in first or first == "localhost") else None


def image_of(order: LaunchOrder) -> str | None:
    """None for the provider's default. One that names no registry is in the login's."""
    named = named_image(order.resources, order.offer.region or "")
    if named is None or named.startswith("skypilot:"):
        return None
    image = named.removeprefix("docker:")
    server = re.sub(r"^\w+://|(/v[12])?/*$", "", order.login.server) if order.login else ""
    return f"{server}/{image}" if server and not (registry_of(image) or image.startswith("/")) else image
