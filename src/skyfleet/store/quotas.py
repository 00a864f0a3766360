"""Quotas, and use as the attempts' rows have it. There is no counter, so none can drift or leak."""

from collections import defaultdict
from collections.abc import Mapping
from uuid import UUID

from sqlalchemy import Double, bindparam, func, literal_column, select, type_coerce, update
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import Session

from skyfleet.lifecycle.quotas import Allowance, OverQuota, Use
from skyfleet.schemas.quotas import EACH_USER, Quota
from skyfleet.store import database
from skyfleet.store.tables import Attempt, QuotaRow, RunInterval, User, Workspace

WHOLE_WORKSPACE = ""

# By holder.
Quotas = Mapping[str, Quota]

IN_WORKSPACE = select(QuotaRow.holder, QuotaRow.quota).where(QuotaRow.workspace_id == bindparam("workspace"))

_accelerators = literal_column("offer -> 'value' -> 'accelerators'", JSONB)
_price = literal_column("(offer -> 'value' ->> 'price')::float", Double)
_HELD = (
    select(
        Attempt.owner_id, _accelerators, func.sum(Attempt.held_nodes), func.sum(Attempt.held_nodes * _price)
    )
    .where(Attempt.workspace_id == bindparam("workspace"), ~Attempt.released, Attempt.held_nodes > 0)
    .group_by(Attempt.owner_id, _accelerators)
)
_month = func.date_trunc("month", func.now())
_billed = func.coalesce(RunInterval.ended_at, func.now()) - func.greatest(RunInterval.created_at, _month)
_hours = type_coerce(func.greatest(func.extract("epoch", _billed), 0) / 3600, Double)
_SPENT = (
    select(RunInterval.owner_id, func.sum(_hours * RunInterval.nodes * RunInterval.price))
    .where(RunInterval.workspace_id == bindparam("workspace"))
    .where(RunInterval.ended_at.is_(None) | (RunInterval.ended_at > _month))
    .group_by(RunInterval.owner_id)
)
_HOLD = update(Attempt).where(Attempt.id == bindparam("attempt")).values(held_nodes=bindparam("nodes"))


def hold(session: Session, attempt_id: UUID | None, nodes: int) -> None:
    session.connection().execute(_HOLD, {"attempt": attempt_id, "nodes": nodes})


def take_turn(session: Session, workspace_id: UUID) -> None:
    """Until the commit. Read the use after this, and add to it before that."""
    database.take_turn(session, "quota", workspace_id)


def use_in(session: Session, workspace_id: UUID, *, with_spend: bool) -> defaultdict[str, Use]:
    """By holder."""
    connection, ours = session.connection(), {"workspace": workspace_id}
    used: defaultdict[str, Use] = defaultdict(Use)
    for owner_id, accelerators, nodes, hourly_cost in connection.execute(_HELD, ours):
        for holder in (WHOLE_WORKSPACE, str(owner_id)):
            used[holder].add(accelerators, nodes, hourly_cost)
    for owner_id, spent in connection.execute(_SPENT, ours) if with_spend else ():
        for holder in (WHOLE_WORKSPACE, str(owner_id)):
            used[holder].monthly_cost += spent
    return used


def of_user(quotas: Quotas, holder: str) -> Quota | None:
    return quotas.get(holder, quotas.get(EACH_USER))


def allowances(session: Session, tenancy: dict[str, UUID], quotas: Quotas) -> list[Allowance]:
    workspace_id, owner_id = tenancy["workspace_id"], tenancy["owner_id"]
    whole, own = quotas.get(WHOLE_WORKSPACE, Quota()), of_user(quotas, str(owner_id)) or Quota()
    used = use_in(session, workspace_id, with_spend=(whole.monthly_cost, own.monthly_cost) != (None, None))
    workspace, user = session.get_one(Workspace, workspace_id).name, session.get_one(User, owner_id).name
    return [
        Allowance(OverQuota.WORKSPACE, f"workspace {workspace}", whole, used[WHOLE_WORKSPACE]),
        Allowance(OverQuota.USER, user, own, used[str(owner_id)]),
    ]
