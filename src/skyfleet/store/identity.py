"""Who is calling, and with which role in which workspace."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import UUID

from sqlalchemy import Row, Text, and_, any_, bindparam, func, or_, select, type_coerce

from skyfleet.schemas.identity import Role
from skyfleet.store.tables import Member, Token, User, Workspace

# Someone may have lost a right.
TOPIC = "access"
USE_NOTED_EVERY = timedelta(minutes=5)

token_is_live = or_(Token.expires_at.is_(None), Token.expires_at > func.now())

_groups_hold = User.groups_expire_at > func.now()
_named = bindparam("workspace", type_=Text)
_is_open_to_the_token = and_(
    ~Workspace.is_removed,
    Workspace.id == func.coalesce(Token.workspace_id, Workspace.id),
    Workspace.name == func.coalesce(_named, Workspace.name),
)
_is_theirs = or_(Member.user_id == User.id, and_(_groups_hold, Member.group_name == any_(User.groups)))

# A row for each workspace, with first the one that the user joined first.
ACCESS = (
    select(
        *(Token.id.label("token_id"), Token.role.label("limit"), Token.workspace_id.label("only_in")),
        func.coalesce(Token.used_at < func.now() - USE_NOTED_EVERY, True).label("is_use_news"),
        *(User.id.label("user_id"), User.name.label("user"), User.is_server_admin),
        *(User.groups, _groups_hold.label("groups_hold")),
        *(Workspace.id.label("workspace_id"), Workspace.name.label("workspace")),
        func.array_agg(type_coerce(Member.role, Text)).label("roles"),
    )
    .join_from(Token, User)
    .outerjoin(Workspace, _is_open_to_the_token)
    .outerjoin(Member, and_(Member.workspace_id == Workspace.id, _is_theirs))
    .where(Token.sha256 == bindparam("sha256"), ~User.is_disabled)
    .where(token_is_live)
    .group_by(Token.id, User.id, Workspace.id)
    .order_by(func.min(Member.created_at).nulls_last(), Workspace.created_at)
)
FIRST_ACCESS = ACCESS.limit(1)

AccessRow = Row[*tuple[Any, ...]]


@dataclass(frozen=True)
class Principal:
    token_id: UUID
    user_id: UUID
    user: str
    # The token is limited to a workspace or a role.
    is_limited: bool
    is_server_admin: bool


@dataclass(frozen=True)
class Caller(Principal):
    workspace_id: UUID
    workspace: str
    role: Role

    @property
    def tenancy(self) -> dict[str, UUID]:
        return {"workspace_id": self.workspace_id, "owner_id": self.user_id}


def principal_of(row: AccessRow, admin_groups: Collection[str]) -> Principal:
    """A Caller, if the row's workspace is open to them."""
    is_admin = row.is_server_admin or bool(row.groups_hold and not set(row.groups).isdisjoint(admin_groups))
    is_limited = row.limit is not None or row.only_in is not None
    who = (row.token_id, row.user_id, row.user, is_limited, is_admin and not is_limited)
    role = max(_roles(row, is_admin), key=lambda role: role.rank, default=None)
    if role is None or row.workspace_id is None:
        return Principal(*who)
    return Caller(*who, row.workspace_id, row.workspace, min(role, row.limit or role, key=lambda r: r.rank))


def _roles(row: AccessRow, is_server_admin: bool) -> Iterator[Role]:
    yield from (Role(role) for role in row.roles if role)
    yield from [Role.ADMIN] * is_server_admin
