"""Buckets and volumes that have a name here, and what uses them."""

from datetime import datetime
from uuid import UUID

from sqlalchemy import BigInteger, ForeignKey, Identity, Index
from sqlalchemy.orm import Mapped, mapped_column

from skyfleet.lifecycle.volumes import KnownVolume
from skyfleet.store.columns import Versioned
from skyfleet.store.tables.base import Base, Owned


class Stored(Owned, Base):
    """A bucket or a volume. Its row comes before it, and goes after it."""

    __tablename__ = "stored"
    __table_args__ = (Index("one_stored_per_name", "workspace_id", "kind", "name", unique=True),)

    seq: Mapped[int] = mapped_column(BigInteger, Identity())
    kind: Mapped[str]
    name: Mapped[str]
    # We set out to create it. A bucket must also hold this row's id to be deleted.
    is_ours: Mapped[bool]
    is_ready: Mapped[bool] = mapped_column(default=False)
    persistent: Mapped[bool] = mapped_column(default=True)
    # Set once it is to be deleted: when to try that again.
    delete_at: Mapped[datetime | None]
    problem: Mapped[str | None]

    url: Mapped[str | None]
    account_id: Mapped[UUID | None] = mapped_column(ForeignKey("accounts.id"))
    volume: Mapped[KnownVolume | None] = mapped_column(Versioned(KnownVolume))


class StorageUse(Owned, Base):
    """It lasts for as long as the command, its cluster or its managed jobs do."""

    __tablename__ = "storage_uses"
    __table_args__ = (Index("one_use_per_command", "stored_id", "command_id", unique=True),)

    stored_id: Mapped[UUID] = mapped_column(ForeignKey("stored.id", ondelete="CASCADE"))
    command_id: Mapped[UUID] = mapped_column(ForeignKey("commands.id"))
