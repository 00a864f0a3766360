from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Path
from sqlalchemy import delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from skyfleet.errors import NotFoundError
from skyfleet.lifecycle.quotas import Use
from skyfleet.schemas.common import Page
from skyfleet.schemas.quotas import EACH_USER, Figures, Quota, Usage
from skyfleet.store import people, quotas, wakes
from skyfleet.store.identity import Caller
from skyfleet.store.quotas import WHOLE_WORKSPACE
from skyfleet.store.tables import QuotaRow, User, Waitlist
from skyfleet.task.fields import Text
from skyfleet_api.access import CallerDep, RuntimeDep
from skyfleet_api.auditing import ChangeDep
from skyfleet_api.parameters import AllUsers

router = APIRouter(tags=["quotas"])

Holder = Annotated[Text, Path(description=f"A name, or {EACH_USER} for each user who has none of their own.")]


@router.get("/usage")
def list_usage(runtime: RuntimeDep, caller: CallerDep, all_users: AllUsers = False) -> Page[Usage]:
    """The workspace's, and then the caller's, or that of each user who has some or has a quota."""
    with runtime.transaction() as session:
        limits: dict[str, Quota] = dict(
            session.execute(quotas.IN_WORKSPACE, {"workspace": caller.workspace_id}).all()
        )
        used = quotas.use_in(session, caller.workspace_id, with_spend=True)
        holders = {*limits, *used} - {WHOLE_WORKSPACE, EACH_USER} if all_users else {str(caller.user_id)}
        named = select(User.id, User.name).where(User.id.in_(map(UUID, holders))).order_by(User.name)
        users = session.execute(named).all()
    found = [_usage(None, used[WHOLE_WORKSPACE], limits.get(WHOLE_WORKSPACE))]
    found += [_usage(EACH_USER, Use(), limits.get(EACH_USER))] * (all_users and EACH_USER in limits)
    found += [
        _usage(name, used[str(user_id)], quotas.of_user(limits, str(user_id))) for user_id, name in users
    ]
    return Page[Usage](items=found, next_cursor=None)


@router.put("/quota", status_code=204)
def set_workspace_quota(caller: CallerDep, change: ChangeDep, body: Quota) -> None:
    """Replaces it. What runs already goes on."""
    with change.transaction(body.model_dump_json(exclude_defaults=True)) as session:
        _set(session, caller, WHOLE_WORKSPACE, body)


@router.put("/quota/users/{user}", status_code=204)
def set_users_quota(caller: CallerDep, change: ChangeDep, user: Holder, body: Quota) -> None:
    """Within the workspace, whose own quota holds too."""
    with change.transaction(body.model_dump_json(exclude_defaults=True)) as session:
        _set(session, caller, _holder(session, user), body)


@router.delete("/quota/users/{user}", status_code=204)
def remove_users_quota(caller: CallerDep, change: ChangeDep, user: Holder) -> None:
    with change.transaction() as session:
        row = delete(QuotaRow).filter_by(workspace_id=caller.workspace_id, holder=_holder(session, user))
        if not session.scalar(row.returning(QuotaRow.id)):
            raise NotFoundError(f"{user} has no quota in workspace {caller.workspace}.")
        _let_jobs_try_again(session, caller)


def _holder(session: Session, user: str) -> str:
    return EACH_USER if user == EACH_USER else str(people.require(session, user).id)


def _set(session: Session, caller: Caller, holder: str, quota: Quota) -> None:
    row = insert(QuotaRow).values(**caller.tenancy, holder=holder, quota=quota)
    session.execute(
        row.on_conflict_do_update(index_elements=["workspace_id", "holder"], set_={"quota": quota})
    )
    _let_jobs_try_again(session, caller)


def _let_jobs_try_again(session: Session, caller: Caller) -> None:
    any_one = select(Waitlist.id).filter_by(workspace_id=caller.workspace_id).limit(1).scalar_subquery()
    session.execute(update(Waitlist).where(Waitlist.id == any_one).values(freed_at=func.clock_timestamp()))
    wakes.admission(session, caller.tenancy)


def _usage(user: str | None, used: Use, quota: Quota | None) -> Usage:
    return Usage(
        user=user, used=Figures.model_validate(used), limits=Figures.model_validate(quota or Quota())
    )
