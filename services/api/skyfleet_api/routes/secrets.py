from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Path
from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert

from skyfleet.errors import ConflictError, ForbiddenError, NotFoundError
from skyfleet.platform.runtime import Runtime
from skyfleet.platform.secrets import holders
from skyfleet.schemas.common import Page
from skyfleet.schemas.identity import SERVICE_MARK
from skyfleet.schemas.secrets import SecretEntry, SecretScope, SecretValue
from skyfleet.store.identity import Caller, Principal
from skyfleet.store.tables import Secret
from skyfleet.task.fields import VariableName
from skyfleet_api.access import CallerDep, PrincipalDep, RuntimeDep
from skyfleet_api.auditing import ChangeDep

router = APIRouter(prefix="/secrets", tags=["secrets"])

MAX_SECRETS = 1000

SecretName = Annotated[VariableName, Path(max_length=255, examples=["HF_TOKEN"])]


@router.get("")
def list_secrets(runtime: RuntimeDep, caller: CallerDep) -> Page[SecretEntry]:
    """Those that the caller's tasks can use here."""
    scopes = {holder: scope for scope, holder in _holders(runtime, caller).items()}
    query = select(Secret.holder_id, Secret.name, Secret.set_by, Secret.set_at).where(
        Secret.holder_id.in_(scopes)
    )
    rows = runtime.read(query.order_by(Secret.name))
    found = [SecretEntry(**row._asdict(), scope=scopes[row.holder_id]) for row in rows]
    return Page[SecretEntry](items=found, next_cursor=None)


def _add_routes(scope: SecretScope) -> None:
    """An operation for each scope, since each has a rule of its own."""

    @router.put(f"/{scope}/{{name}}", status_code=204, name=f"set_{scope}_secret")
    def set_secret(
        runtime: RuntimeDep, who: PrincipalDep, change: ChangeDep, name: SecretName, body: SecretValue
    ) -> None:
        """Jobs that start from here on get this value."""
        holder, sealed = _to_change(runtime, who, scope), runtime.sealer.seal(body.value.get_secret_value())
        values = {"sealed_value": sealed, "set_by": who.user, "set_at": func.now()}
        with change.transaction() as session:
            others = select(func.count()).where(Secret.holder_id == holder, Secret.name != name)
            if session.execute(others).scalar_one() >= MAX_SECRETS:
                raise ConflictError(f"There are at most {MAX_SECRETS:,} {scope} secrets. Delete some.")
            row = insert(Secret).values(holder_id=holder, name=name, **values)
            session.execute(row.on_conflict_do_update(index_elements=["holder_id", "name"], set_=values))

    @router.delete(f"/{scope}/{{name}}", status_code=204, name=f"delete_{scope}_secret")
    def delete_secret(runtime: RuntimeDep, who: PrincipalDep, change: ChangeDep, name: SecretName) -> None:
        named = delete(Secret).filter_by(holder_id=_to_change(runtime, who, scope), name=name)
        with change.transaction() as session:
            if not session.scalar(named.returning(Secret.id)):
                raise NotFoundError(f"There is no {scope} secret {name}.")


def _to_change(runtime: Runtime, who: Principal, scope: SecretScope) -> UUID | None:
    if scope is SecretScope.PERSONAL and who.is_limited and SERVICE_MARK not in who.user:
        raise ForbiddenError(
            "A personal secret holds in every workspace, so a limited token cannot change one."
        )
    return _holders(runtime, who)[scope]


def _holders(runtime: Runtime, who: Principal) -> dict[SecretScope, UUID | None]:
    return holders(runtime, who.user_id, who.workspace_id if isinstance(who, Caller) else None)


for _scope in SecretScope:
    _add_routes(_scope)
