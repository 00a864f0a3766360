"""Tokens as rows. Only a hash is kept."""

import hashlib
import secrets
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, bindparam, delete, func, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from skyfleet.store import identity
from skyfleet.store.database import signals
from skyfleet.store.tables import Token

# As SkyPilot's have, since scripts check for it.
PREFIX = "sky_"
# Not a name that a user can choose.
LOGIN = "(login)"

_ADD = insert(Token).on_conflict_do_nothing().returning(Token.id)
_END_WITH_CLUSTER = delete(Token).where(Token.cluster_id == bindparam("cluster"))


def fresh() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def hashed(token: str) -> str:
    # A token is random and long, so a slow hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()


def add(session: Session, token: str, owner_id: UUID, name: str, **columns: Any) -> UUID | None:
    """None if that token, or that id, has been used."""
    row = {"sha256": hashed(token), "owner_id": owner_id, "name": name, **columns}
    return session.connection().scalar(_ADD, row)


def revoke(session: Session, *conditions: ColumnElement[bool]) -> int:
    signals(session).topics.add(identity.TOPIC)
    statement = update(Token).where(identity.token_is_live, *conditions).values(expires_at=func.now())
    return session.connection().execute(statement).rowcount


def end_with_cluster(session: Session, cluster_id: UUID) -> None:
    session.connection().execute(_END_WITH_CLUSTER, {"cluster": cluster_id})
