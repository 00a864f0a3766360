"""What a balancer reads from and writes to Postgres."""

import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import UUID

import structlog
from sqlalchemy import Row, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from skyfleet.errors import SkyfleetError
from skyfleet.lifecycle.serving import Report
from skyfleet.platform.runtime import Runtime
from skyfleet.platform.trust import Trust
from skyfleet.schemas.serving import ServiceComponent, ServiceStatus
from skyfleet.store import clusters, services
from skyfleet.store.tables import (
    Balancer,
    BalancerReport,
    Cluster,
    Replica,
    Service,
    ServiceReplica,
    Workspace,
)
from skyfleet.task.service import ReadinessProbe, ServiceSpec
from skyfleet_serve_controller.decisions.scaling import capacity_of
from skyfleet_serve_controller.versions import version_of

FORGOTTEN_AFTER = timedelta(minutes=10)

AnyRow = Row[*tuple[Any, ...]]

log = structlog.get_logger()

_SERVICES = (
    select(Service.id, Service.label, Service.port, Service.version, Service.status)
    .add_columns(Workspace.name.label("workspace"))
    .join(Workspace)
    .where(Service.ended_at.is_(None), ~Service.is_pool, ~Service.is_ending)
    .order_by(Service.seq)
)
_REPLICAS = (
    select(ServiceReplica.service_id, ServiceReplica.state, ServiceReplica.port)
    .add_columns(Cluster.id, Cluster.nodes, Cluster.offer, Replica.address)
    .join(Cluster, Cluster.id == ServiceReplica.cluster_id)
    .outerjoin(Replica, Replica.id == Cluster.line_owner_id)
    .where(ServiceReplica.ended_at.is_(None), ServiceReplica.port.is_not(None))
    .order_by(ServiceReplica.number)
)


@dataclass(frozen=True)
class Target:
    """A replica whose `run` has begun, and that has not been told to go."""

    number: int
    cluster_id: UUID
    ip: str
    agent_port: int
    port: int
    # Of the status-refresher that holds its line.
    line_address: str | None
    probe: ReadinessProbe
    capacity: float
    may_serve: bool
    is_leaving: bool


@dataclass(frozen=True)
class Site:
    id: UUID
    label: str
    port: int | None
    workspace: str
    spec: ServiceSpec
    has_failed: bool
    targets: Sequence[Target]


class Records:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._id = runtime, uuid.uuid4()
        self._read: dict[UUID, Site] = {}
        self._written: dict[UUID, Report] = {}

    def sites(self) -> dict[UUID, Site]:
        """One that cannot be read, as a later release's may be, stays as it was."""
        rows, by_service, found = self._runtime.read(_SERVICES), defaultdict(list), {}
        for replica in self._runtime.read(_REPLICAS) if rows else ():
            if replica.state.started_at and not replica.state.is_down:
                by_service[replica.service_id].append(replica)
        with self._runtime.transaction() as session:
            for row in rows:
                try:
                    found[row.id] = self._site(session, row, by_service[row.id])
                except (ValueError, SkyfleetError) as error:
                    log.warning("service_not_read", service_id=str(row.id), error=str(error))
                    found |= {row.id: self._read[row.id]} if row.id in self._read else {}
        self._read = found
        return found

    def _site(self, session: Session, service: AnyRow, replicas: Sequence[AnyRow]) -> Site:
        def spec_of(version: int) -> ServiceSpec:
            return ServiceSpec.model_validate(version_of(self._runtime, session, service.id, version).spec)

        spec, targets = spec_of(service.version), []
        by_gpu = spec.policy.target_qps_per_replica
        for row in replicas:
            head = clusters.head_of(row.nodes)
            target = Target(
                number=row.state.number,
                cluster_id=row.id,
                ip=head.ip if head else "",
                agent_port=head.agent_port if head else 0,
                port=row.port,
                line_address=row.address,
                probe=spec_of(row.state.version).readiness_probe,
                capacity=capacity_of(row.offer, by_gpu) if isinstance(by_gpu, dict) else 1,
                may_serve=row.state.may_serve and head is not None,
                is_leaving=row.state.left_at is not None,
            )
            targets.append(target)
        has_failed = service.status is ServiceStatus.FAILED
        return Site(service.id, service.label, service.port, service.workspace, spec, has_failed, targets)

    def trust_of(self, cluster_id: UUID) -> Trust:
        [(sealed,)] = self._runtime.read(select(Cluster.sealed_trust).filter_by(id=cluster_id))
        return Trust.open(self._runtime.sealer, sealed)

    def renew(self) -> None:
        expires_at = func.now() + timedelta(seconds=self._runtime.settings.lease_seconds)
        ours = update(Balancer).filter_by(id=self._id).values(expires_at=expires_at)
        if not self._runtime.read(ours.returning(Balancer.id)):
            self._written = {}
            with self._runtime.transaction() as session:
                session.execute(delete(Balancer).where(Balancer.expires_at < func.now() - FORGOTTEN_AFTER))
                session.execute(insert(Balancer).values(id=self._id, expires_at=expires_at))

    def resign(self) -> None:
        self._runtime.read(delete(Balancer).filter_by(id=self._id).returning(Balancer.id))

    def unwritten(self, reports: Mapping[UUID, Report]) -> dict[UUID, Report]:
        self._written = {key: report for key, report in self._written.items() if key in reports}
        return {key: report for key, report in reports.items() if report != self._written.get(key)}

    def write(self, service_id: UUID, report: Report) -> None:
        before = self._written.get(service_id)
        is_only_load = (
            before and before.model_copy(update={"requests_per_second": report.requests_per_second}) == report
        )
        with self._runtime.transaction() as session:
            service = session.get_one(Service, service_id)
            row = insert(BalancerReport).values(
                **service.tenancy, service_id=service_id, balancer_id=self._id, report=report
            )
            session.execute(
                row.on_conflict_do_update(
                    index_elements=["service_id", "balancer_id"], set_={"report": report}
                )
            )
            if service.heeds_load or not is_only_load:
                services.wake(session, service)
        self._written[service_id] = report

    def say(self, service_id: UUID, message: str) -> None:
        with self._runtime.transaction() as session:
            services.say(session, services.lock(session, service_id), message, ServiceComponent.LOAD_BALANCER)
