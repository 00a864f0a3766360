"""One deployment's share of an account's region, and the tags that mark it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import UUID

from skyfleet.providers.aws.sessions import Object, Session
from skyfleet.providers.errors import DeniedError

DEPLOYMENT, CLUSTER, ATTEMPT, VOLUME, IMAGE = (
    f"skyfleet:{word}" for word in ("deployment", "cluster", "attempt", "volume", "image")
)
# For what an admin may be in the middle of changing, such as subnets.
SETTLED_SECONDS = 15
_MAX_LABELS, _MAX_KEY, _MAX_VALUE = 45, 128, 256

Value = TypeVar("Value")


@dataclass(frozen=True)
class Region:
    session: Session
    name: str
    deployment_id: UUID

    def call(self, method: str, **parameters: Any) -> Object:
        return self.session.call("ec2", self.name, method, **parameters)

    def items(self, method: str, key: str, **parameters: Any) -> Iterator[Object]:
        while True:
            page = self.call(method, **parameters)
            yield from page.get(key, ())
            if not page.get("NextToken"):
                return
            parameters["NextToken"] = page["NextToken"]

    def listed(
        self, method: str, key: str, seconds: float = SETTLED_SECONDS, **parameters: Any
    ) -> list[Object]:
        """As of a moment ago."""
        question = (self.name, method, repr(parameters))
        return self.session.remembered(question, lambda: list(self.items(method, key, **parameters)), seconds)

    def remembered(self, key: str, ask: Callable[[], Value]) -> Value:
        return self.session.remembered((self.name, key), ask)

    def ours(self, tag: str, *ids: UUID) -> list[Object]:
        """Filters for what has this tag, with one of these values or with any."""
        which = {f"tag:{tag}": list(map(str, ids))} if ids else {"tag-key": [tag]}
        return filters({f"tag:{DEPLOYMENT}": [str(self.deployment_id)], **which})

    def tagging(self, tags: Mapping[str, object], *kinds: str) -> list[Object]:
        every = [
            {"Key": key, "Value": str(value)}
            for key, value in {**tags, DEPLOYMENT: self.deployment_id}.items()
        ]
        return [{"ResourceType": kind, "Tags": every} for kind in kinds]


def filters(values: Mapping[str, list[str]]) -> list[Object]:
    return [{"Name": name, "Values": some} for name, some in values.items()]


def tag_of(thing: Object, key: str) -> str | None:
    return next((tag["Value"] for tag in thing.get("Tags", ()) if tag["Key"] == key), None)


def attempt_of(thing: Object) -> UUID | None:
    with contextlib.suppress(ValueError):
        return UUID(tag_of(thing, ATTEMPT) or "")
    return None


def require_usable_as_tags(labels: Mapping[str, str]) -> None:
    if len(labels) > _MAX_LABELS:
        raise DeniedError(f"AWS has room for {_MAX_LABELS} labels, and there are {len(labels)}.")
    for key, value in labels.items():
        if (
            key.lower().startswith(("aws:", "skyfleet:"))
            or not 0 < len(key) <= _MAX_KEY
            or len(value) > _MAX_VALUE
        ):
            raise DeniedError(
                f"The label {key[:40]!r} cannot be a tag: a key has at most {_MAX_KEY} characters and "
                f"does not start with aws: or skyfleet:, and a value has at most {_MAX_VALUE}."
            )
