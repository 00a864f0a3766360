"""Where providers have lately said no, so that the next launch starts somewhere else."""

from datetime import timedelta
from uuid import UUID

from sqlalchemy import bindparam, delete, func, select
from sqlalchemy.orm import Session

from skyfleet.placement.failover import Shortage
from skyfleet.store.tables import RecentShortage

# One workspace's, since quotas and even zone names belong to an account.
RECENT = (
    select(RecentShortage.shortage)
    .where(RecentShortage.workspace_id == bindparam("workspace_id"), RecentShortage.expires_at > func.now())
    .group_by(RecentShortage.shortage)
    .order_by(func.min(RecentShortage.created_at))
)


def remember(session: Session, tenancy: dict[str, UUID], shortage: Shortage, duration: timedelta) -> None:
    expired = (
        select(RecentShortage.id)
        .where(RecentShortage.expires_at < func.now())
        .with_for_update(skip_locked=True, of=RecentShortage)
    )
    session.execute(delete(RecentShortage).where(RecentShortage.id.in_(expired)))
    session.add(RecentShortage(**tenancy, shortage=shortage, expires_at=func.now() + duration))
