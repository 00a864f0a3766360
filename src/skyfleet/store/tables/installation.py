"""The deployment, its replicas, and what it keeps for each workspace."""

from datetime import datetime
from uuid import UUID

from sqlalchemy import BigInteger, ForeignKey, Index, Text, func, text
from sqlalchemy.orm import Mapped, mapped_column

from skyfleet.store.tables.base import Base, Identified, Owned


class Deployment(Identified, Base):
    __tablename__ = "deployment"
    __table_args__ = (Index("one_deployment", text("(true)"), unique=True),)

    # For the services' calls to one another.
    sealed_trust: Mapped[str]


class Replica(Identified, Base):
    """A running status-refresher. What it holds is free to take once this expires."""

    __tablename__ = "replicas"

    address: Mapped[str]
    expires_at: Mapped[datetime]


class Account(Owned, Base):
    """A provider as one workspace may use it."""

    __tablename__ = "accounts"
    __table_args__ = (Index("one_account_per_provider", "workspace_id", "provider", unique=True),)

    provider: Mapped[str]
    # None once it has been removed.
    sealed_config: Mapped[str | None]
    watcher_id: Mapped[UUID | None] = mapped_column(ForeignKey("replicas.id", ondelete="SET NULL"))


class ProviderRecord(Owned, Base):
    """Something that a provider keeps for an account, such as a pool's host or a pinned key."""

    __tablename__ = "provider_records"
    __table_args__ = (Index("one_record_per_key", "account_id", "key", unique=True),)

    account_id: Mapped[UUID] = mapped_column(ForeignKey("accounts.id"))
    # In byte order, so that the index finds a prefix.
    key: Mapped[str] = mapped_column(Text(collation="C"))
    sealed_value: Mapped[str]
    # It is listed for as long as this record exists.
    scope: Mapped[str | None]


class Upload(Owned, Base):
    __tablename__ = "uploads"
    __table_args__ = (Index("one_upload_per_digest", "workspace_id", "digest", unique=True),)

    digest: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    used_at: Mapped[datetime] = mapped_column(server_default=func.now())
