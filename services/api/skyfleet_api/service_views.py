"""Services and pools as the API shows them."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from uuid import UUID

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session, lazyload

from skyfleet.lifecycle.managed import AttemptState
from skyfleet.platform import serving
from skyfleet.platform.runtime import Runtime
from skyfleet.schemas.serving import Replica, ReplicaStatus, Service
from skyfleet.store import services, tables
from skyfleet.store.tables import Cluster, ServiceReplica
from skyfleet.task.service import Pool, ServiceSpec

# Of a service's last so many replicas, the last few that failed lately are shown.
LOOKED_AT, SHOWN_FAILURES, LATELY = 20, 3, timedelta(hours=1)
NO_BALANCER = "no balancer is running, so it takes no requests. See 'skyfleet doctor'"


def shown(runtime: Runtime, session: Session, row: tables.Service) -> Service:
    version = services.version(session, row, row.version)
    spec = serving.opened(runtime, version.sealed_service)
    reports = services.reports(session, [row.id])[row.id] if spec else []
    live = replicas(session, row, replicas_of(row.id).where(ServiceReplica.ended_at.is_(None)))
    recent = replicas_of(row.id).where(
        ServiceReplica.number > row.state.last_replica - LOOKED_AT,
        ServiceReplica.ended_at > func.now() - LATELY,
    )
    failed = [
        each for each in replicas(session, row, recent) if each.status is not ReplicaStatus.SHUTTING_DOWN
    ]
    has_no_balancer = spec and not reports and any(each.status is not ReplicaStatus.PENDING for each in live)
    return Service(
        id=row.id,
        name=row.name,
        user=row.owner.name,
        status=row.status,
        reason=NO_BALANCER if has_no_balancer and not row.is_ending else row.reason,
        endpoint=serving.endpoint(runtime.settings, row, spec),
        version=row.version,
        active_versions=sorted({each.version for each in live if each.in_rotation}),
        target=0
        if row.is_ending
        else (row.state.target or 0) + (spec.policy.num_overprovision if spec else 0),
        policy=_of_service(spec) if spec else _of_pool(version.pool or Pool()),
        load_balancing_policy=spec.load_balancing_policy if spec else None,
        needs_token=bool(spec and spec.auth == "workspace"),
        resources=version.resources,
        requests_per_second=sum(report.requests_per_second for report in reports) if spec else None,
        queue_length=services.queue_length(session, row.id) if row.is_pool else None,
        created_at=row.created_at,
        ready_at=row.state.ready_at,
        replicas=sorted(
            {each.id: each for each in [*live, *failed[-SHOWN_FAILURES:]]}.values(), key=lambda r: r.id
        ),
    )


def replicas_of(service_id: UUID) -> Select[ServiceReplica, Cluster]:
    query = select(ServiceReplica, Cluster).outerjoin(Cluster, Cluster.id == ServiceReplica.cluster_id)
    return (
        query.where(ServiceReplica.service_id == service_id)
        .order_by(ServiceReplica.number)
        .options(lazyload("*"))
    )


def replicas(
    session: Session, service: tables.Service, query: Select[ServiceReplica, Cluster]
) -> list[Replica]:
    rows = session.execute(query).all()
    jobs = services.jobs_by_worker(session, service.id) if service.is_pool and rows else {}
    return [_replica(row, cluster, jobs) for row, cluster in rows]


def _replica(
    row: ServiceReplica, cluster: Cluster | None, jobs: Mapping[int, Sequence[tuple[int, AttemptState]]]
) -> Replica:
    return Replica(
        **row.state.model_dump(include={"version", "status", "reason", "launched_at", "ended_at"}),
        id=row.number,
        in_rotation=row.state.in_rotation,
        cluster=row.cluster_name,
        cluster_id=row.cluster_id,
        num_nodes=cluster.num_nodes if cluster else 0,
        offer=cluster.offer if cluster else None,
        job_ids=sorted({number for number, _ in jobs.get(row.number, ())}),
    )


def _of_service(spec: ServiceSpec) -> str:
    policy, rate = spec.policy, spec.policy.target_qps_per_replica
    rates = (
        ", ".join(f"{value:g} on {gpu}" for gpu, value in rate.items())
        if isinstance(rate, dict)
        else f"{rate or 0:g}"
    )
    parts = [
        f"{policy.min_replicas} to {policy.max_replicas}, by requests a second for each: {rates}"
        if rate
        else f"fixed at {policy.min_replicas}",
        f"{policy.num_overprovision} spare" * bool(policy.num_overprovision),
        f"{policy.base_ondemand_fallback_replicas} on demand" * bool(policy.base_ondemand_fallback_replicas),
        "on demand while spot is short" * policy.dynamic_ondemand_fallback,
    ]
    return "; ".join(filter(None, parts))


def _of_pool(pool: Pool) -> str:
    if pool.max_workers in (None, pool.least):
        return f"fixed at {pool.least}"
    return (
        f"{pool.least} to {pool.max_workers}, growing when over {pool.queue_length_threshold or 1} jobs wait"
    )
