"""Rows as the API shows them."""

from skyfleet.schemas.jobs import Job
from skyfleet.schemas.requests import Request
from skyfleet.store import tables
from skyfleet.store.identity import Principal


def job(row: tables.Job, cluster_name: str) -> Job:
    return Job(
        id=row.number,
        cluster=cluster_name,
        name=row.name,
        user=row.owner.name,
        status=row.status,
        reason=row.reason,
        num_nodes=row.num_nodes,
        accelerators=row.accelerators,
        submitted_at=row.created_at,
        started_at=row.started_at,
        ended_at=row.ended_at,
        exit_codes=row.exit_codes,
    )


def request(row: tables.Command, reader: Principal) -> Request:
    # They may be any workspace's.
    hidden: dict[str, object] = {} if reader.is_server_admin else {"orphans": []}
    return Request(
        id=row.id,
        kind=row.kind,
        status=row.status,
        cluster_name=row.cluster_name,
        user=row.owner.name,
        created_at=row.created_at,
        finished_at=row.finished_at,
        cancel_requested=row.cancel_requested,
        result=row.result and row.result.model_copy(update=hidden),
        error=row.error,
        error_kind=row.error_kind,
    )
