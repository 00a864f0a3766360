"""The index of uploaded archives. One workspace cannot learn of, or use, another's."""

from collections.abc import Collection
from uuid import UUID

from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from skyfleet.store.identity import Caller
from skyfleet.store.tables import Upload


def sizes(session: Session, workspace_id: UUID, digests: Collection[str]) -> dict[str, int]:
    """Of those that exist."""
    query = select(Upload.digest, Upload.size).where(
        Upload.workspace_id == workspace_id, Upload.digest.in_(digests)
    )
    return dict(session.execute(query).all()) if digests else {}


def record(session: Session, caller: Caller, digest: str, size: int) -> None:
    session.execute(
        insert(Upload).values(**caller.tenancy, digest=digest, size=size).on_conflict_do_nothing()
    )
