"""Volumes as a provider is told of them, and where they let a task run."""

from collections.abc import Sequence
from uuid import UUID

from pydantic import BaseModel

from skyfleet.errors import ResourcesMismatchError
from skyfleet.schemas.storage import VolumeSpec
from skyfleet.task.model import TaskSpec
from skyfleet.task.resources import ResourceChoices, Resources


class KnownVolume(BaseModel):
    # The idempotency token, and a tag.
    id: UUID
    spec: VolumeSpec
    scope: str = ""
    # Its name or id at the provider, once it exists.
    handle: str = ""
    # Where a zone has an id besides its name.
    zone_id: str | None = None
    # Unix time. For a while after, a provider that does not list it proves nothing.
    asked_at: float = 0
    # We created it, and no node has mounted it. Nothing else is ever formatted.
    is_blank: bool = False


class MountedVolume(BaseModel):
    path: str
    sub_path: str = ""
    volume: KnownVolume
    # It is made with the nodes, and ends with them.
    is_ephemeral: bool = False


def confined(task: TaskSpec, places: Sequence[Resources], why: str, zone_id: str | None = None) -> TaskSpec:
    """Each of the task's alternatives, in each of the places that it allows."""

    def allows(candidate: Resources, place: Resources) -> bool:
        pairs = ((candidate.cloud, place.cloud), (candidate.region, place.region))
        in_zone = not place.zone or candidate.zone in (None, place.zone, zone_id)
        return in_zone and all(
            not (ours and theirs) or ours.lower() == theirs.lower() for ours, theirs in pairs
        )

    candidates = task.resources.candidates
    narrowed = [
        candidate.model_copy(update=place.model_dump(exclude_defaults=True))
        for candidate in candidates
        for place in places
        if allows(candidate, place)
    ]
    if not narrowed:
        where = " or ".join(place.infra for place in places)
        raise ResourcesMismatchError(
            f"The task asks for {candidates[0].infra}, and {why} ties it to {where}."
        )
    listed = {"ordered" if task.resources.ordered else "any_of": narrowed}
    return task.model_copy(update={"resources": ResourceChoices().model_copy(update=listed)})
