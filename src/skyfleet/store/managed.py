"""Finding and locking managed jobs."""

from typing import TypeVarTuple
from uuid import UUID

from sqlalchemy import ARRAY, ColumnElement, Select, Uuid, any_, bindparam, literal_column, select
from sqlalchemy.orm import Session, lazyload

from skyfleet.errors import NotFoundError
from skyfleet.lifecycle.managed import Phase
from skyfleet.store.tables import ManagedAttempt, ManagedJob

Selected = TypeVarTuple("Selected")


def in_phase(phase: Phase) -> ColumnElement[bool]:
    """Spelled out, since a prepared statement's parameter would not match a partial index."""
    return ManagedAttempt.phase == literal_column(f"'{phase}'")


is_open = ~in_phase(Phase.ENDED)


def locked(jobs: Select[*Selected], *, skip_locked: bool = False) -> Select[*Selected]:
    """Always in the order of their numbers, so that two who lock several cannot deadlock."""
    in_order = jobs.order_by(ManagedJob.number)
    return in_order.with_for_update(key_share=True, skip_locked=skip_locked, of=ManagedJob)


LOCK = locked(select(ManagedJob).filter_by(id=bindparam("id")).options(lazyload("*")))
LOCK_SEVERAL = locked(
    select(ManagedJob)
    .where(ManagedJob.id == any_(bindparam("ids", type_=ARRAY(Uuid))))
    .options(lazyload("*"))
)


def topic(job_id: UUID) -> str:
    return f"job:{job_id}"


def not_found(number: int) -> NotFoundError:
    return NotFoundError(f"Managed job {number} not found.")


def get(session: Session, workspace_id: UUID, number: int) -> ManagedJob:
    job = session.scalar(select(ManagedJob).filter_by(workspace_id=workspace_id, number=number))
    if job is None:
        raise not_found(number)
    return job
