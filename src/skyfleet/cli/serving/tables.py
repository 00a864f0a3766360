"""Services or pools, and their members, as two tables. A column with nothing in it is left out."""

from collections.abc import Sequence

import click

from skyfleet.cli import output
from skyfleet.schemas.serving import Kind, Replica, Service

Row = dict[str, object]


def print_services(kind: Kind, services: Sequence[Service], verbose: bool = False) -> None:
    has_several_users = len({each.user for each in services}) > 1
    _print([_service(kind, each, verbose, has_several_users) for each in services], f"No {kind}s.")


def print_replicas(kind: Kind, services: Sequence[Service], verbose: bool) -> None:
    if rows := [_replica(kind, each, replica, verbose) for each in services for replica in each.replicas]:
        click.echo("\nWorkers" if kind == "pool" else "\nReplicas")
        _print(rows, "")


def _print(rows: Sequence[Row], empty: str) -> None:
    filled = {column for row in rows for column, value in row.items() if value not in (None, "")}
    output.print_table([{column: row[column] for column in row if column in filled} for row in rows], empty)


def _service(kind: Kind, service: Service, verbose: bool, with_user: bool) -> Row:
    row: Row = {
        "NAME": service.name,
        "USER": service.user if verbose or with_user else None,
        "VERSION": ",".join(map(str, service.active_versions or [service.version])),
        "UPTIME": output.duration(service.ready_at),
        "STATUS": service.status,
        "WORKERS"
        if kind == "pool"
        else "REPLICAS": f"{sum(r.in_rotation for r in service.replicas)}/{service.target}",
        "WAITING": service.queue_length,
        "ENDPOINT": service.endpoint,
    }
    if verbose:
        row |= {
            "REQUESTS/S": None if service.requests_per_second is None else f"{service.requests_per_second:g}",
            "AUTH": "token" * service.needs_token,
            "SCALING": service.policy,
            "BALANCING": service.load_balancing_policy,
            "RESOURCES": service.resources,
        }
    return row | {"REASON": service.reason}


def _replica(kind: Kind, service: Service, replica: Replica, verbose: bool) -> Row:
    offer, is_held_back = replica.offer, replica.status == "READY" and not replica.in_rotation
    return {
        kind.upper(): service.name,
        "ID": replica.id,
        "VERSION": replica.version,
        "LAUNCHED": output.ago(replica.launched_at),
        "INFRA": offer and offer.infra,
        "RESOURCES": offer and offer.describe(replica.num_nodes),
        "CLUSTER": replica.cluster if verbose else None,
        "STATUS": replica.status,
        "JOBS": ",".join(map(str, replica.job_ids)),
        "REASON": "waiting for the rest of its version" if is_held_back else replica.reason,
    }
