"""Gives a pool's jobs to its workers, under the pool's lock, so that none goes to one that is leaving."""

from collections import defaultdict
from datetime import datetime, timedelta
from uuid import UUID

from sqlalchemy import Uuid, bindparam, select
from sqlalchemy.orm import Session, lazyload

from skyfleet.lifecycle.managed import Phase
from skyfleet.platform.runtime import Runtime
from skyfleet.schemas.clusters import ClusterStatus
from skyfleet.schemas.requests import RequestKind
from skyfleet.store import commands, managed, services, wakes
from skyfleet.store.database import now
from skyfleet.store.tables import Cluster, ManagedAttempt, ManagedJob, Service, ServiceReplica, Submission
from skyfleet.task import sweeps
from skyfleet_jobs_controller import sightings
from skyfleet_jobs_controller.advancing import Step
from skyfleet_jobs_controller.decisions.packing import Seat, Worker, pack
from skyfleet_jobs_controller.submissions import plan_of

FRONT = 64
SCALING_DELAY = timedelta(seconds=0.5)

_pool = bindparam("pool", type_=Uuid)
_WORKERS = (
    select(ServiceReplica.state, Cluster.id, Cluster.name, Cluster.offer, Cluster.num_nodes)
    .join(Cluster, Cluster.id == ServiceReplica.cluster_id)
    .where(ServiceReplica.service_id == _pool, ServiceReplica.ended_at.is_(None))
    .where(Cluster.status == ClusterStatus.UP)
)
_front = (
    select(ManagedAttempt.job_id, ManagedAttempt.task, ManagedAttempt.priority, ManagedAttempt.job_number)
    .where(services.is_waiting_in(_pool))
    .order_by(ManagedAttempt.priority.desc(), ManagedAttempt.job_number)
    .limit(FRONT)
    .subquery()
)
_FRONT = (
    select(_front.c.job_id, _front.c.task, ManagedJob.submission_id)
    .join(ManagedJob, ManagedJob.id == _front.c.job_id)
    .order_by(_front.c.priority.desc(), _front.c.job_number, _front.c.task)
)


def dispatch(runtime: Runtime, pool_id: UUID) -> None:
    with runtime.transaction() as session:
        pool = services.lock(session, pool_id)
        if not wakes.take(session, wakes.DISPATCH, pool_id):
            return
        moment = now(session)
        if pool.is_ending:
            _cancel_its_jobs(session, pool)
        elif _seat_the_front(runtime, session, pool, moment) == FRONT:
            wakes.add(session, pool.tenancy, wakes.DISPATCH, pool_id)
        if pool.heeds_load:
            services.wake_by(session, pool, moment, moment + SCALING_DELAY)


def _seat_the_front(runtime: Runtime, session: Session, pool: Service, at: datetime) -> int:
    connection, ours = session.connection(), {"pool": pool.id}
    if not (front := connection.execute(_FRONT, ours).all()):
        return 0
    rows = {row.state.number: row for row in connection.execute(_WORKERS, ours) if row.state.in_rotation}
    running = services.jobs_by_worker(session, pool.id)
    workers = [
        Worker(
            number,
            row.state.version,
            row.offer,
            row.num_nodes,
            tuple(s.share for _, s in running[number] if s.share),
        )
        for number, row in rows.items()
    ]
    queue = [plan_of(runtime, session, each.submission_id).request.tasks[each.task].task for each in front]
    by_job: defaultdict[UUID, dict[int, Seat]] = defaultdict(dict)
    for seat in (seats := list(pack(queue, workers))):
        by_job[front[seat.position].job_id][front[seat.position].task] = seat
    chosen = managed.locked(select(ManagedJob).where(ManagedJob.id.in_(by_job)).options(lazyload("*")))
    for job in session.scalars(chosen).all() if by_job else ():
        attempts, seen = sightings.read(session, job.id)
        seated = [
            task for task in by_job[job.id] if task in attempts and attempts[task].phase is Phase.QUEUED
        ]
        for task in seated:
            attempt, seat = attempts[task], by_job[job.id][task]
            attempt.cluster_id, attempt.cluster_name = (
                rows[seat.worker.number].id,
                rows[seat.worker.number].name,
            )
            attempt.state = attempt.state.model_copy(
                update={"worker": seat.worker.number, "share": seat.share}
            )
            seen[task] = sightings.on_a_worker(seat.worker.offer)
        if Step(runtime, session, job, plan_of(runtime, session, job.submission_id), at).take(
            attempts, seen, seated
        ):
            wakes.admission(session, job.tenancy)
    return len(seats)


def _cancel_its_jobs(session: Session, pool: Service) -> None:
    unfinished = (
        select(ManagedJob.number)
        .join(Submission)
        .where(ManagedJob.workspace_id == pool.workspace_id, ManagedJob.ended_at.is_(None))
        .where(Submission.pool_id == pool.id, ~ManagedJob.cancel_requested)
    )
    if numbers := list(session.scalars(unfinished.limit(sweeps.MAX_JOBS))):
        notes = {"reason": f"pool {pool.name} was shut down"}
        body = {"job_ids": numbers}
        commands.file(session, pool.tenancy, RequestKind.JOBS_CANCEL, None, body, notes=notes, any_owner=True)
