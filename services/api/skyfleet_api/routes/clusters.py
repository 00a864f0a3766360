import json
from typing import Annotated

from fastapi import APIRouter, Query, Response
from sqlalchemy import select

from skyfleet.errors import ClusterNotUpError, ConflictError
from skyfleet.lifecycle.reports import as_text
from skyfleet.nodes.agent_client import AgentClient, AgentRefusalError
from skyfleet.schemas.clusters import Cluster, ClusterEvent, HookLog
from skyfleet.schemas.common import Page
from skyfleet.schemas.metrics import NodeMetrics
from skyfleet.store import clusters, tables
from skyfleet.store.paging import matches, might_match, page
from skyfleet_api import cluster_views
from skyfleet_api.access import CallerDep, RuntimeDep
from skyfleet_api.parameters import MAX_BIGINT, AllUsers, ClusterReference, Cursor, Limit, NamesOrGlobs

router = APIRouter(prefix="/clusters", tags=["clusters"])


@router.get("", response_model=Page[Cluster])
def list_clusters(
    runtime: RuntimeDep,
    caller: CallerDep,
    name: NamesOrGlobs = (),
    all_users: AllUsers = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Response:
    """Those that have not been terminated, newest first. A managed one is listed only by its full name."""
    query = cluster_views.ALL_USERS if all_users else cluster_views.OWN
    if name:
        query = query.where(might_match(tables.Cluster.name, name))
    bounds = {"before": MAX_BIGINT if cursor is None else cursor, "rows": limit + 1, "names": list(name)}
    rows = runtime.read(query, workspace=caller.workspace_id, owner=caller.user_id, **bounds)
    items = ",".join(shown for _, called, shown in rows[:limit] if matches(called, name))
    more = json.dumps(str(rows[limit - 1].seq) if len(rows) > limit else None)
    return Response(f'{{"items":[{items}],"next_cursor":{more}}}', media_type="application/json")


@router.get("/{cluster}", response_model=Cluster)
def get_cluster(runtime: RuntimeDep, caller: CallerDep, cluster: ClusterReference) -> Response:
    with runtime.transaction() as session:
        found = clusters.look_up(session, caller.workspace_id, cluster)
        return Response(session.scalar(cluster_views.ONE, {"id": found.id}), media_type="application/json")


@router.get("/{cluster}/metrics")
def get_metrics(
    runtime: RuntimeDep,
    caller: CallerDep,
    cluster: ClusterReference,
    seconds: Annotated[float, Query(ge=1, le=24 * 3600, description="How far back.")] = 3600,
    points: Annotated[int, Query(ge=1, le=1000, description="At most so many readings for each node.")] = 60,
) -> Page[NodeMetrics]:
    """CPU, memory and GPU use, from the agents. They keep a day of it, until they restart."""
    with runtime.transaction() as session:
        row = clusters.look_up(session, caller.workspace_id, cluster)
    if not row.needs_line:
        raise ClusterNotUpError(f"Cluster {row.name} is {row.status}: {row.status_reason}.")
    try:
        reply = AgentClient(runtime, row.id).metrics(seconds, points)
    except AgentRefusalError as error:
        raise ConflictError(as_text(str(error))) from None
    return Page[NodeMetrics](items=cluster_views.metrics(reply, row.num_nodes), next_cursor=None)


@router.get("/{cluster}/events")
def list_cluster_events(
    runtime: RuntimeDep,
    caller: CallerDep,
    cluster: ClusterReference,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[ClusterEvent]:
    """One for each change of status or reason, oldest first."""
    with runtime.transaction() as session:
        cluster_id = clusters.look_up(session, caller.workspace_id, cluster).id
        query = select(tables.ClusterEvent).filter_by(cluster_id=cluster_id)
        rows, more = page(session, query, tables.ClusterEvent.seq, cursor, limit, newest_first=False)
    events = [ClusterEvent(at=row.created_at, status=row.status, message=row.message) for row in rows]
    return Page[ClusterEvent](items=events, next_cursor=more)


@router.get("/{cluster}/hooks")
def list_hook_logs(runtime: RuntimeDep, caller: CallerDep, cluster: ClusterReference) -> Page[HookLog]:
    """One for each event whose hooks the server has run, oldest first."""
    with runtime.transaction() as session:
        logs = clusters.look_up(session, caller.workspace_id, cluster).hook_logs
    return Page[HookLog](items=logs, next_cursor=None)
