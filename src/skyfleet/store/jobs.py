"""Cluster jobs and the index of their logs. Writers hold the cluster's row lock."""

from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import Select, bindparam, func, select, update
from sqlalchemy.orm import Session, lazyload

from skyfleet.errors import NotFoundError
from skyfleet.schemas.events import Subject
from skyfleet.schemas.jobs import UNFINISHED_JOB_STATUSES, JobStatus
from skyfleet.store import events, wakes
from skyfleet.store.tables import Cluster, Job, LogSegment

SEGMENTS_PER_QUERY = 200

_unfinished = ~Job.settled & Job.status.in_(UNFINISHED_JOB_STATUSES)
_OF_COMMAND = select(Job).filter_by(command_id=bindparam("id")).options(lazyload("*"))


def get(session: Session, cluster: Cluster, number: int) -> Job:
    job = session.scalar(select(Job).filter_by(cluster_id=cluster.id, number=number))
    if job is None:
        raise NotFoundError(f"Job {number} not found on cluster {cluster.name}.")
    return job


def of_command(session: Session, command_id: UUID) -> Job | None:
    return session.scalar(_OF_COMMAND, {"id": command_id})


def unfinished_on(cluster_id: UUID) -> Select[Job]:
    return select(Job).where(Job.cluster_id == cluster_id, _unfinished)


def unsettled_on(cluster_id: UUID) -> Select[Job]:
    return select(Job).where(Job.cluster_id == cluster_id, ~Job.settled)


def presume_ended(session: Session, cluster: Cluster, status: JobStatus, reason: str) -> None:
    """For when the agent is not there to say. If it comes back, its own account replaces this."""
    statement = update(Job).where(Job.cluster_id == cluster.id, _unfinished).returning(Job)
    for job in session.scalars(statement.values(status=status, reason=reason, ended_at=func.now())).all():
        announce(session, cluster, job)
        wakes.manager_of_job(session, cluster, job)


def announce(session: Session, cluster: Cluster, job: Job) -> None:
    if not cluster.is_managed:
        about = {"job_id": job.number, "name": job.name, "reason": job.reason, "request_id": job.command_id}
        where = {"cluster": cluster.name, "cluster_id": cluster.id}
        events.add(session, job.tenancy, Subject.CLUSTER_JOB, job.status, **about, **where)


def stored_offsets(session: Session, job_id: UUID) -> dict[str, int]:
    query = select(LogSegment.stream, func.max(LogSegment.offset + LogSegment.size)).filter_by(job_id=job_id)
    return dict(session.execute(query.group_by(LogSegment.stream)).all())


def segments_after(session: Session, job_id: UUID, seq: int) -> Sequence[LogSegment]:
    query = select(LogSegment).where(LogSegment.job_id == job_id, LogSegment.seq > seq)
    return session.scalars(query.order_by(LogSegment.seq).limit(SEGMENTS_PER_QUERY)).all()


def segments_before(session: Session, job_id: UUID, seq: int | None) -> Sequence[LogSegment]:
    """Newest first."""
    query = (
        select(LogSegment).filter_by(job_id=job_id).order_by(LogSegment.seq.desc()).limit(SEGMENTS_PER_QUERY)
    )
    return session.scalars(query if seq is None else query.where(LogSegment.seq < seq)).all()
