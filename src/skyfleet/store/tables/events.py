"""A workspace's events, and their way to its webhooks."""

from datetime import datetime
from uuid import UUID

from sqlalchemy import BigInteger, ForeignKey, Identity, Index
from sqlalchemy.orm import Mapped, mapped_column

from skyfleet.schemas.events import DeliveryStatus, DeliveryTry, EventData
from skyfleet.store.columns import Versioned, words
from skyfleet.store.tables.base import Base, Owned


class Event(Owned, Base):
    __tablename__ = "events"
    __table_args__ = (
        Index("one_event_per_number", "workspace_id", "number", unique=True),
        Index("unnumbered_events", "seq", postgresql_where="number IS NULL"),
        Index("events_by_time", "created_at"),
    )

    # Ordered for one subject, under whose row lock it is added. Other rows may commit out of this order.
    seq: Mapped[int] = mapped_column(BigInteger, Identity())
    # Given after the commit, so that a reader who has seen one has missed none before it.
    number: Mapped[int | None] = mapped_column(BigInteger)
    type: Mapped[str]
    data: Mapped[EventData] = mapped_column(Versioned(EventData))


class Webhook(Owned, Base):
    __tablename__ = "webhooks"
    __table_args__ = (Index("one_webhook_per_name", "workspace_id", "name", unique=True),)

    name: Mapped[str]
    host: Mapped[str]
    types: Mapped[list[str]] = mapped_column(Versioned(list[str]))
    sealed_url: Mapped[str]
    sealed_secret: Mapped[str]
    is_disabled: Mapped[bool] = mapped_column(default=False)


class Delivery(Owned, Base):
    __tablename__ = "deliveries"
    __table_args__ = (
        Index("deliveries_by_webhook", "webhook_id", "seq"),
        Index("deliveries_by_event", "event_id"),
        Index("due_deliveries", "webhook_id", "next_try_at", postgresql_where="next_try_at IS NOT NULL"),
    )

    seq: Mapped[int] = mapped_column(BigInteger, Identity())
    webhook_id: Mapped[UUID] = mapped_column(ForeignKey("webhooks.id", ondelete="CASCADE"))
    event_id: Mapped[UUID] = mapped_column(ForeignKey("events.id", ondelete="CASCADE"))
    status: Mapped[DeliveryStatus] = mapped_column(words(DeliveryStatus), default=DeliveryStatus.PENDING)
    tries: Mapped[list[DeliveryTry]] = mapped_column(Versioned(list[DeliveryTry]), default=list)
    # While it is being sent, when another replica may take it up.
    next_try_at: Mapped[datetime | None]
