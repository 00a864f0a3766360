"""The commands that get a replica its cluster, and take it away."""

import secrets
from typing import Any

from sqlalchemy.orm import Session

from skyfleet.lifecycle.serving import ReplicaState
from skyfleet.schemas.requests import RequestKind
from skyfleet.store import commands, services
from skyfleet.store.tables import Service, ServiceReplica
from skyfleet.task.units import each_port, parse_ports
from skyfleet_serve_controller.versions import Version


def launch(session: Session, service: Service, version: Version, replica: ReplicaState) -> None:
    """Under a new name each time, so that it can never meet a cluster that someone has made."""
    name = f"{service.name[:30].rstrip('._-')}-{replica.number}-{secrets.token_hex(4)}"
    notes: dict[str, Any] = {"port": version.port}
    if not replica.is_fallback and any(each.use_spot for each in version.replica.task.resources.candidates):
        notes["shunned"] = list(service.state.preempted_in)
    command_id = commands.file(
        session,
        version.tenancy,
        RequestKind.LAUNCH,
        name,
        _body(service, version, replica),
        service_id=service.id,
        notes=notes,
        sealed_secrets=services.version(session, service, replica.version).sealed_secrets,
    )
    columns = {"number": replica.number, "state": replica, "cluster_name": name, "command_id": command_id}
    session.add(ServiceReplica(**version.tenancy, service_id=service.id, **columns))


def down(session: Session, row: ServiceReplica) -> None:
    body = {"purge": row.state.is_purged}
    commands.file(session, row.tenancy, RequestKind.DOWN, row.cluster_name, body, service_id=row.service_id)


def _body(service: Service, version: Version, replica: ReplicaState) -> dict[str, Any]:
    body = version.replica.model_dump(mode="json", exclude_defaults=True)
    task = body["task"]
    task["name"] = f"{'worker' if service.is_pool else 'replica'}-{replica.number}"
    task["envs"] = {"SKYPILOT_SERVE_REPLICA_ID": str(replica.number)} | task.get("envs", {})
    if service.is_pool:  # its end says that the worker is ready
        task |= {"setup": task.get("setup") or "true", "run": None}
    resources = task.setdefault("resources", {})
    for candidate in resources.get("any_of") or resources.get("ordered") or [resources]:
        # The service's own stays closed, so that no request passes the balancer by.
        others = [port for port in each_port(candidate.pop("ports", [])) if port != version.port]
        candidate |= {"autostop": False, "ports": parse_ports(others)}
        candidate |= {"use_spot": False} if replica.is_fallback else {}
    return body
