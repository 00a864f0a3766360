"""Reads a job's open attempts, with what the other services have recorded of each."""

import dataclasses
from uuid import UUID

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session, raiseload

from skyfleet import errors
from skyfleet.lifecycle.managed import Phase
from skyfleet.lifecycle.quotas import OverQuota, Refusal
from skyfleet.lifecycle.status import details
from skyfleet.placement.failover import Shortage
from skyfleet.schemas.clusters import EndCause
from skyfleet.schemas.jobs import JobStatus
from skyfleet.schemas.offers import Offer
from skyfleet.schemas.requests import RequestKind, RequestStatus
from skyfleet.store import clusters
from skyfleet.store.managed import is_open
from skyfleet.store.tables import Cluster, Command, Job, ManagedAttempt
from skyfleet_jobs_controller.decisions.values import Run, Sighting

SHOWN_PLACES = 10

_MAY_PASS = {
    kind.__name__
    for kind in (errors.TransientError, errors.ClusterNotUpError, errors.ResourcesUnavailableError)
}
# One statement, so that all of it is of one moment.
_OPEN_ATTEMPTS = (
    select(ManagedAttempt, Command, Cluster, Job)
    .outerjoin(Command, Command.id == ManagedAttempt.command_id)
    .outerjoin(Cluster, Cluster.id == Command.cluster_id)
    .outerjoin(Job, Job.command_id == Command.id)
    .where(ManagedAttempt.job_id == bindparam("job_id"), is_open)
    .options(raiseload("*"))
)


def read(session: Session, job_id: UUID) -> tuple[dict[int, ManagedAttempt], dict[int, Sighting]]:
    attempts, seen = {}, {}
    for attempt, command, cluster, job in session.execute(_OPEN_ATTEMPTS, {"job_id": job_id}):
        attempts[attempt.task] = attempt
        if command and attempt.state.phase is not Phase.QUEUED:
            attempt.cluster_id = command.cluster_id
            seen[attempt.task] = whole = _sighting(session, command, cluster, job)
            if attempt.pool_id:
                is_on = not job.status.is_final if job else command.finished_at is None
                seen[attempt.task] = dataclasses.replace(whole, holds_machines=is_on, granted=None)
    return attempts, seen


def on_a_worker(offer: Offer) -> Sighting:
    """The pool pays for it."""
    return Sighting(granted=offer.model_copy(update={"price": 0}), is_up=True)


def _sighting(session: Session, command: Command, cluster: Cluster | None, job: Job | None) -> Sighting:
    failed = command.status in (RequestStatus.FAILED, RequestStatus.CANCELLED)
    is_launched = command.kind is RequestKind.JOIN or command.status is RequestStatus.SUCCEEDED
    nodes = cluster.nodes if cluster else []
    is_granted = bool(nodes) and not any(node.awaits_capacity for node in nodes)
    shortages = [str(Shortage.model_validate(noted)) for noted in command.notes.get("shortages", [])]
    is_refused = failed and command.error_kind == errors.ResourcesUnavailableError.__name__
    return Sighting(
        holds_machines=command.finished_at is None or bool(cluster and not cluster.ended_at),
        granted=cluster.offer if cluster and (is_granted or is_launched) else None,
        awaits_capacity=any(node.awaits_capacity and node.detail for node in nodes),
        is_up=bool(cluster and nodes and cluster.activity is None),
        addresses=tuple(node.ip for node in nodes) if is_launched else (),
        trouble=clusters.trouble_of(session, cluster),
        refused_by=tuple(dict.fromkeys(shortages))[:SHOWN_PLACES] if is_refused else (),
        over_quota=_over_quota(command) if failed else None,
        launch_error=" ".join((command.error or "its launch was cancelled").split()) if failed else None,
        error_may_pass=command.error_kind in _MAY_PASS or command.status is RequestStatus.CANCELLED,
        loss=clusters.loss_of(cluster)
        if cluster and cluster.activity is None and not command.outcome
        else None,
        out_of_memory=any(node.out_of_memory for node in nodes),
        ended_by_autodown=bool(cluster and cluster.end_cause is EndCause.AUTODOWN),
        run=_run(job, details(nodes)) if job else None,
    )


def _over_quota(command: Command) -> Refusal | None:
    noted = command.notes.get("over_quota")
    return Refusal(**noted | {"kind": OverQuota(noted["kind"])}) if noted else None


def _run(job: Job, providers_word: str) -> Run:
    """A node that is being preempted ends its part first, and only the provider can say why."""
    was_lost = job.status is JobStatus.FAILED_DRIVER or None in job.exit_codes
    reason = (was_lost and providers_word) or job.reason
    return Run(
        job.status, reason, tuple(job.exit_codes), job.started_at, job.ended_at, job.settled, job.number
    )
