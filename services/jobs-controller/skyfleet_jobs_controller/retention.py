"""Deletes the logs and secrets of jobs that ended long ago, and old events and audit records."""

from datetime import timedelta

from sqlalchemy import delete, exists, func, select, update

from skyfleet.blobs import logs_prefix
from skyfleet.config import keys
from skyfleet.platform.config import server_file
from skyfleet.platform.runtime import Runtime
from skyfleet.store.managed import locked
from skyfleet.store.tables import AuditRecord, Cluster, Event, Job, LogSegment, ManagedJob, Submission

JOBS_AT_ONCE = 100
RECORDS_AT_ONCE = 5000


def expire_some(runtime: Runtime) -> bool:
    """True if there may be more."""
    hours = keys.log_retention_hours(server_file(runtime).values)
    if hours < 0:
        return False
    old = select(ManagedJob.id).where(
        ~ManagedJob.logs_expired, ManagedJob.ended_at < func.now() - timedelta(hours=hours)
    )
    with runtime.transaction() as session:
        job_ids = session.scalars(old.order_by(ManagedJob.ended_at).limit(JOBS_AT_ONCE)).all()
        runs = select(Job.workspace_id, Job.id).join(Cluster, Cluster.id == Job.cluster_id)
        on_own_clusters = runs.where(Cluster.managed_job_id.in_(job_ids), Cluster.ended_at.is_not(None))
        on_workers = runs.where(Job.managed_job_id.in_(job_ids), Cluster.service_id.is_not(None))
        logs = session.execute(on_own_clusters.union_all(on_workers)).all()
        session.execute(delete(LogSegment).where(LogSegment.job_id.in_([run_id for _, run_id in logs])))
    # Before the jobs are marked, so that a crash here leaves them to be done again.
    for workspace_id, run_id in logs:
        runtime.blobs.delete_under(logs_prefix(workspace_id, run_id))
    with runtime.transaction() as session:
        still_old = locked(old.where(ManagedJob.id.in_(job_ids)), skip_locked=True)
        marked = update(ManagedJob).where(ManagedJob.id.in_(still_old)).values(logs_expired=True)
        submission_ids = set(session.scalars(marked.returning(ManagedJob.submission_id)))
        needed = exists().where(ManagedJob.submission_id == Submission.id, ~ManagedJob.logs_expired)
        session.execute(
            update(Submission).where(Submission.id.in_(submission_ids), ~needed).values(sealed_secrets=None)
        )
    return len(job_ids) == JOBS_AT_ONCE


def forget_old_records(runtime: Runtime) -> bool:
    """True if there may be more."""
    counts = []
    for table, days in ((Event, runtime.settings.event_days), (AuditRecord, runtime.settings.audit_days)):
        old = (
            select(table.id)
            .where(table.created_at < func.now() - timedelta(days=days))
            .limit(RECORDS_AT_ONCE)
        )
        with runtime.transaction() as session:
            counts.append(session.connection().execute(delete(table).where(table.id.in_(old))).rowcount)
    return RECORDS_AT_ONCE in counts
