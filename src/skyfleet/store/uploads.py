"""The index of uploaded archives. One workspace cannot learn of, or use, another's."""

from collections.abc import Collection
from uuid import UUID

from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from skyfleet.store.batches import update_batch
from skyfleet.store.identity import Caller
from skyfleet.store.tables import Upload


def sizes(session: Session, workspace_id: UUID, digests: Collection[str]) -> dict[str, int]:
    """Of those that exist, which are then kept for another while."""
    if not digests:
        return {}
    named = (Upload.workspace_id == workspace_id) & Upload.digest.in_(digests)
    session.execute(update_batch(Upload, select(Upload.id).where(named)).values(used_at=func.now()))
    return dict(session.execute(select(Upload.digest, Upload.size).where(named)).all())


def record(session: Session, caller: Caller, digest: str, size: int) -> None:
    statement = insert(Upload).values(**caller.tenancy, digest=digest, size=size)
    same = [Upload.workspace_id, Upload.digest]
    session.execute(statement.on_conflict_do_update(index_elements=same, set_={"used_at": func.now()}))


def forget(session: Session, workspace_id: UUID, digest: str) -> None:
    session.execute(delete(Upload).filter_by(workspace_id=workspace_id, digest=digest))
