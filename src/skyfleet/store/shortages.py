"""Where providers have lately said no, so that the next launch starts somewhere else."""

from datetime import timedelta
from uuid import UUID

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from skyfleet.placement.failover import Shortage
from skyfleet.store.tables import RecentShortage


def remember(session: Session, tenancy: dict[str, UUID], shortage: Shortage, duration: timedelta) -> None:
    expired = (
        select(RecentShortage.id)
        .where(RecentShortage.expires_at < func.now())
        .with_for_update(skip_locked=True, of=RecentShortage)
    )
    session.execute(delete(RecentShortage).where(RecentShortage.id.in_(expired)))
    session.add(RecentShortage(**tenancy, shortage=shortage, expires_at=func.now() + duration))


def recent(session: Session, workspace_id: UUID) -> list[Shortage]:
    """One workspace's, since quotas and even zone names belong to an account."""
    query = select(RecentShortage.shortage).where(
        RecentShortage.workspace_id == workspace_id, RecentShortage.expires_at > func.now()
    )
    return list({shortage.model_dump_json(): shortage for shortage in session.scalars(query)}.values())
