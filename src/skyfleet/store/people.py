"""Users, and their roles in workspaces."""

from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

from sqlalchemy import exists, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from skyfleet.errors import ForbiddenError, NotFoundError
from skyfleet.schemas.identity import Role
from skyfleet.store import identity
from skyfleet.store.database import signals
from skyfleet.store.tables import Member, Token, User


def as_stored(name: str) -> str:
    """People and providers capitalise an email address as they please."""
    return name.lower() if "@" in name else name


def require(session: Session, name: str) -> User:
    if user := session.scalar(select(User).filter_by(name=as_stored(name))):
        return user
    raise NotFoundError(f"User {name} not found.")


def ensure(session: Session, name: str) -> User:
    session.execute(insert(User).values(name=as_stored(name)).on_conflict_do_nothing())
    return require(session, name)


def grant(
    session: Session, tenancy: dict[str, UUID], role: Role, user_id: UUID | None, group: str | None = None
) -> None:
    row = insert(Member).values(**tenancy, user_id=user_id, group_name=group, role=role)
    key = ["workspace_id", "user_id" if user_id else "group_name"]
    session.execute(row.on_conflict_do_update(index_elements=key, set_={"role": role}))
    signals(session).topics.add(identity.TOPIC)


def log_in(
    session: Session, subject: str, name: str, is_verified: bool, groups: Sequence[str], until: datetime
) -> User:
    """The provider's subject identifies a user. A name only claims one that has never logged in."""
    user = session.scalar(select(User).filter_by(subject=subject)) or ensure(session, name)
    if user.subject != subject:
        has_a_token = session.scalar(select(exists().where(Token.owner_id == user.id)))
        if user.subject or (not is_verified and (has_a_token or user.is_server_admin)):
            raise ForbiddenError(f"The name {name} belongs to another user here.")
    if user.is_disabled:
        raise ForbiddenError(f"User {user.name} is disabled.")
    user.subject, user.groups, user.groups_expire_at = subject, list(groups), until
    signals(session).topics.add(identity.TOPIC)
    return user
