"""Run intervals: when an attempt's nodes were billed, and at what price."""

from uuid import UUID

from sqlalchemy import bindparam, func, insert, update
from sqlalchemy.orm import Session

from skyfleet.store.tables import Cluster, RunInterval

_CLOSE = (
    update(RunInterval)
    .where(RunInterval.attempt_id == bindparam("attempt"), RunInterval.ended_at.is_(None))
    .values(ended_at=func.clock_timestamp())
)
_OPEN = insert(RunInterval)


def bill(session: Session, cluster: Cluster, nodes: int) -> None:
    """From now on."""
    close(session, cluster.attempt_id)
    if nodes and cluster.offer:
        values = {"attempt_id": cluster.attempt_id, "nodes": nodes, "price": cluster.offer.price}
        session.connection().execute(_OPEN, values | cluster.tenancy)


def close(session: Session, attempt_id: UUID | None) -> None:
    session.connection().execute(_CLOSE, {"attempt": attempt_id})
