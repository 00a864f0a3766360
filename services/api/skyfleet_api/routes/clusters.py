from typing import Annotated

from fastapi import APIRouter, Query
from sqlalchemy import select

from skyfleet.schemas.clusters import Cluster, ClusterEvent, HookLog
from skyfleet.schemas.common import Page
from skyfleet.store import clusters, tables
from skyfleet.store.paging import matches, might_match, page
from skyfleet.task.fields import Text
from skyfleet_api import views
from skyfleet_api.access import CallerDep, RuntimeDep
from skyfleet_api.parameters import AllUsers, ClusterReference, Cursor, Limit

router = APIRouter(prefix="/clusters", tags=["clusters"])


@router.get("")
def list_clusters(
    runtime: RuntimeDep,
    caller: CallerDep,
    name: Annotated[list[Text], Query(default_factory=list, max_length=1000, description="Names or globs.")],
    all_users: AllUsers = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Cluster]:
    """Those that have not been terminated, newest first. A managed job's is listed only by its full name."""
    query = clusters.live_in(caller.workspace_id, None if all_users else caller.user_id)
    query = query.where(might_match(tables.Cluster.name, name), clusters.is_listed(name))
    with runtime.transaction() as session:
        rows, more = page(session, query, tables.Cluster.seq, cursor, limit)
    return Page[Cluster](
        items=[views.cluster(row) for row in rows if matches(row.name, name)], next_cursor=more
    )


@router.get("/{cluster}")
def get_cluster(runtime: RuntimeDep, caller: CallerDep, cluster: ClusterReference) -> Cluster:
    with runtime.transaction() as session:
        return views.cluster(clusters.look_up(session, caller.workspace_id, cluster))


@router.get("/{cluster}/events")
def list_events(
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
