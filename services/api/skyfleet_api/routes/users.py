from fastapi import APIRouter
from sqlalchemy import select
from sqlalchemy.orm import undefer

from skyfleet.errors import ConflictError
from skyfleet.schemas.common import Page
from skyfleet.schemas.identity import NewUser, User, UserChange
from skyfleet.store import identity, people, tables
from skyfleet.store.database import signals
from skyfleet.task.fields import Text
from skyfleet_api.access import PrincipalDep, RuntimeDep
from skyfleet_api.auditing import ChangeDep
from skyfleet_api.parameters import Limit

router = APIRouter(prefix="/users", tags=["users"])


@router.get("")
def list_users(runtime: RuntimeDep, cursor: Text = "", limit: Limit = 100) -> Page[User]:
    """By name."""
    query = (
        select(tables.User).options(undefer("*")).where(tables.User.name > cursor).order_by(tables.User.name)
    )
    with runtime.transaction() as session:
        users = [User.model_validate(row) for row in session.scalars(query.limit(limit + 1))]
    return Page[User](items=users[:limit], next_cursor=users[limit - 1].name if len(users) > limit else None)


@router.post("", status_code=201)
def create_user(change: ChangeDep, body: NewUser) -> User:
    """They have access to nothing until a workspace has them as a member."""
    with change.transaction(body.model_dump_json()) as session:
        if session.scalar(select(tables.User.id).filter_by(name=people.as_stored(body.name))):
            raise ConflictError(f"User {body.name} exists.")
        user = people.ensure(session, body.name)
        user.is_server_admin = body.is_server_admin
        return User.model_validate(user)


@router.patch("/{user}")
def change_user(who: PrincipalDep, change: ChangeDep, user: Text, body: UserChange) -> User:
    if people.as_stored(user) == who.user and (body.is_disabled or body.is_server_admin is False):
        raise ConflictError("That could leave the server with no admin. Ask another admin to do it.")
    with change.transaction(body.model_dump_json(exclude_none=True)) as session:
        row = people.require(session, user)
        for name, value in body.model_dump(exclude_none=True).items():
            setattr(row, name, value)
        signals(session).topics.add(identity.TOPIC)
        return User.model_validate(row)
