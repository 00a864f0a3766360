"""Finds the stored secrets that a task refers to."""

from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import select

from skyfleet.errors import InvalidError
from skyfleet.platform.runtime import Runtime
from skyfleet.schemas.secrets import SecretScope
from skyfleet.store.tables import Secret
from skyfleet.task.model import StoredSecret


def holders(runtime: Runtime, user_id: UUID, workspace_id: UUID | None) -> dict[SecretScope, UUID | None]:
    return dict(zip(SecretScope, (user_id, workspace_id, runtime.deployment.id), strict=True))


def values_of(runtime: Runtime, tenancy: dict[str, UUID], wanted: Sequence[StoredSecret]) -> dict[str, str]:
    """By variable."""
    if not wanted:
        return {}
    by_scope = holders(runtime, tenancy["owner_id"], tenancy["workspace_id"])
    query = select(Secret.holder_id, Secret.name, Secret.sealed_value).where(
        Secret.holder_id.in_(by_scope.values()), Secret.name.in_([each.variable for each in wanted])
    )
    stored = {(holder, name): sealed for holder, name, sealed in runtime.read(query)}
    values = {}
    for each in wanted:
        places = [(holder, each.variable) for scope, holder in by_scope.items() if each.scope in ("", scope)]
        if not (sealed := next((stored[place] for place in places if place in stored), None)):
            raise InvalidError(
                f"The secret {each.name} has no value. Pass --secret {each.variable}=VALUE, "
                f"or store one with 'skyfleet secret set {each.name}'."
            )
        values[each.variable] = runtime.sealer.open(sealed)
    return values
