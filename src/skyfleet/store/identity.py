"""Who is calling."""

import hashlib
from dataclasses import dataclass
from uuid import UUID

from sqlalchemy import select
from sqlalchemy.orm import Session

from skyfleet.store.tables import Token, User, Workspace


@dataclass(frozen=True)
class Caller:
    user_id: UUID
    user: str
    workspace_id: UUID
    workspace: str

    @property
    def tenancy(self) -> dict[str, UUID]:
        return {"workspace_id": self.workspace_id, "owner_id": self.user_id}


def authenticate(session: Session, token: str) -> Caller | None:
    query = (
        select(User.id, User.name, Workspace.id, Workspace.name)
        .join_from(Token, User)
        .join_from(Token, Workspace)
        .where(Token.sha256 == _hash(token))
    )
    row = session.execute(query).first()
    return Caller(*row) if row else None


def enrol(session: Session, user_name: str, workspace_name: str, token: str) -> Caller:
    """Makes whichever of the user, the workspace and the token does not exist yet."""
    if caller := authenticate(session, token):
        return caller
    user = session.scalar(select(User).filter_by(name=user_name)) or User(name=user_name)
    workspace = session.scalar(select(Workspace).filter_by(name=workspace_name)) or Workspace(
        name=workspace_name
    )
    session.add_all([user, workspace])
    session.flush()
    session.add(Token(workspace_id=workspace.id, owner_id=user.id, sha256=_hash(token)))
    return Caller(user.id, user.name, workspace.id, workspace.name)


def _hash(token: str) -> str:
    # A token is random and long, so a slow hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
