"""Deletes old requests, what is left of clusters that ended long ago, and uploads that nothing needs.

Each pass reads whole tables, so it is rare, and costs the hot paths no index.
"""

from datetime import UTC, datetime, timedelta

import structlog
from sqlalchemy import ColumnElement, Text, cast, delete, exists, func, select, union, update

from skyfleet.blobs import logs_prefix, upload_key
from skyfleet.platform.runtime import Runtime
from skyfleet.store import stored
from skyfleet.store.tables import (
    Cluster,
    ClusterEvent,
    Command,
    CommandMessage,
    Job,
    LogSegment,
    ManagedJob,
    Service,
    ServiceEvent,
    ServiceVersion,
    StorageUse,
    Submission,
    Upload,
    Workspace,
)

ROWS_AT_ONCE = 2000
JOBS_AT_ONCE = 200
DIGEST = "[0-9a-f]{64}"

log = structlog.get_logger()


def keep_house(runtime: Runtime) -> None:
    for delete_some in (
        _delete_requests,
        _delete_cluster_events,
        _delete_service_events,
        _delete_logs,
        _delete_uploads,
    ):
        while count := delete_some(runtime):
            log.info("expired", what=delete_some.__name__.removeprefix("_delete_"), count=count)


def _ago(days: float) -> ColumnElement[datetime]:
    return func.now() - timedelta(days=days)


def _delete_requests(runtime: Runtime) -> int:
    serves_a_job = exists().where(ManagedJob.id == Command.managed_job_id, ManagedJob.ended_at.is_(None))
    old = select(Command.id).where(
        Command.finished_at < _ago(runtime.settings.request_days), ~stored.is_live, ~serves_a_job
    )
    with runtime.transaction() as session:
        ids = session.scalars(old.limit(ROWS_AT_ONCE).with_for_update(skip_locked=True, of=Command)).all()
        for column in (CommandMessage.command_id, StorageUse.command_id, Command.id):
            session.connection().execute(delete(column.class_).where(column.in_(ids)))
    return len(ids)


def _delete_cluster_events(runtime: Runtime) -> int:
    old = select(ClusterEvent.id).join(Cluster).where(Cluster.ended_at < _ago(runtime.settings.event_days))
    doomed = delete(ClusterEvent).where(ClusterEvent.id.in_(old.limit(ROWS_AT_ONCE)))
    return len(runtime.read(doomed.returning(ClusterEvent.id)))


def _delete_service_events(runtime: Runtime) -> int:
    old = select(ServiceEvent.id).where(ServiceEvent.created_at < _ago(runtime.settings.event_days))
    doomed = delete(ServiceEvent).where(ServiceEvent.id.in_(old.limit(ROWS_AT_ONCE)))
    return len(runtime.read(doomed.returning(ServiceEvent.id)))


def _delete_logs(runtime: Runtime) -> int:
    old = (
        select(Job.id, Job.workspace_id)
        .join(Cluster)
        .where(Cluster.ended_at < _ago(runtime.settings.log_days), Cluster.managed_job_id.is_(None))
        .where(~Job.logs_expired, Job.managed_job_id.is_(None))
    )
    jobs = runtime.read(old.limit(JOBS_AT_ONCE))
    # Before they are marked, so that a crash here leaves them to be done again.
    for job_id, workspace_id in jobs:
        runtime.blobs.delete_under(logs_prefix(workspace_id, job_id))
    ids = [job_id for job_id, _ in jobs]
    with runtime.transaction() as session:
        session.connection().execute(delete(LogSegment).where(LogSegment.job_id.in_(ids)))
        session.connection().execute(update(Job).where(Job.id.in_(ids)).values(logs_expired=True))
    return len(ids)


def _delete_uploads(runtime: Runtime) -> int:
    """The rows first, and then each old blob that has no row, which a crash may also have left."""
    may_run_again = exists().where(ManagedJob.submission_id == Submission.id, ~ManagedJob.logs_expired)
    bodies = union(
        select(cast(Command.body, Text).label("text")).where(Command.finished_at.is_(None)),
        select(cast(Submission.body, Text)).where(may_run_again),
        select(cast(ServiceVersion.body, Text)).join(Service).where(Service.ended_at.is_(None)),
    ).subquery()
    # Whatever looks like a digest counts, so that a new field for one cannot be overlooked.
    needed = select(func.unnest(func.regexp_matches(bodies.c.text, DIGEST, "g")))
    days = runtime.settings.upload_days
    unused = delete(Upload).where(Upload.used_at < _ago(days), Upload.digest.not_in(needed))
    count = len(runtime.read(unused.returning(Upload.id)))
    for (workspace_id,) in runtime.read(select(Workspace.id)):
        digests = runtime.read(select(Upload.digest).filter_by(workspace_id=workspace_id))
        kept = {upload_key(workspace_id, digest) for (digest,) in digests}
        old = runtime.blobs.written_before(upload_key(workspace_id, ""), datetime.now(UTC) - timedelta(days))
        runtime.blobs.delete(key for key in old if key not in kept)
    return count
