"""What every table has, and the workspaces and users that own the rows."""

import uuid
from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import BigInteger, DateTime, ForeignKey, MetaData, Text, func
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import DeclarativeBase, Mapped, declared_attr, mapped_column, relationship

from skyfleet.store.columns import Versioned


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pk",
            "fk": "%(table_name)s_%(column_0_name)s_fk",
            "uq": "%(table_name)s_%(column_0_name)s_unique",
        }
    )
    type_annotation_map = {str: Text, datetime: DateTime(timezone=True)}
    __mapper_args__ = {"eager_defaults": True}


class Identified:
    id: Mapped[UUID] = mapped_column(primary_key=True, default=uuid.uuid4, sort_order=-2)
    created_at: Mapped[datetime] = mapped_column(server_default=func.clock_timestamp(), sort_order=-2)


class Workspace(Identified, Base):
    __tablename__ = "workspaces"

    name: Mapped[str] = mapped_column(unique=True)
    last_managed_job: Mapped[int] = mapped_column(server_default="0")
    last_event: Mapped[int] = mapped_column(BigInteger, server_default="0")
    config: Mapped[dict[str, Any] | None] = mapped_column(Versioned(dict[str, Any]))
    is_removed: Mapped[bool] = mapped_column(server_default="false")


class User(Identified, Base):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(unique=True)
    # Deferred, since nearly every row is loaded with its owner.
    is_server_admin: Mapped[bool] = mapped_column(server_default="false", deferred_group="rights")
    is_disabled: Mapped[bool] = mapped_column(server_default="false", deferred_group="rights")
    # The identity provider's issuer and id for them, and what it said at their last login.
    subject: Mapped[str | None] = mapped_column(unique=True, deferred_group="rights")
    groups: Mapped[list[str]] = mapped_column(ARRAY(Text), server_default="{}", deferred_group="rights")
    groups_expire_at: Mapped[datetime | None] = mapped_column(deferred_group="rights")


class Owned(Identified):
    workspace_id: Mapped[UUID] = mapped_column(ForeignKey("workspaces.id"), sort_order=-1)
    owner_id: Mapped[UUID] = mapped_column(ForeignKey("users.id"), sort_order=-1)

    @declared_attr
    def owner(cls) -> Mapped[User]:
        return relationship(lazy="joined", innerjoin=True)

    @property
    def tenancy(self) -> dict[str, UUID]:
        """For a row that belongs with this one."""
        return {"workspace_id": self.workspace_id, "owner_id": self.owner_id}
