from fastapi import APIRouter
from sqlalchemy import select

from skyfleet.schemas.common import Page
from skyfleet.schemas.storage import Bucket
from skyfleet.store import stored
from skyfleet.store.paging import page
from skyfleet.store.tables import Stored
from skyfleet_api.access import CallerDep, RuntimeDep
from skyfleet_api.parameters import AllUsers, Cursor, Limit

router = APIRouter(tags=["storage"])


@router.get("/storage")
def list_buckets(
    runtime: RuntimeDep,
    caller: CallerDep,
    all_users: AllUsers = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Bucket]:
    """Those that tasks have named, newest first."""
    query = select(Stored).filter_by(workspace_id=caller.workspace_id, kind=stored.BUCKET)
    if not all_users:
        query = query.filter_by(owner_id=caller.user_id)
    with runtime.transaction() as session:
        rows, more = page(session, query, Stored.seq, cursor, limit)
        users = stored.users(session, rows)
    buckets = [
        Bucket(
            **stored.as_shown(row, [user.name for user in users[row.id]]),
            url=row.url or "",
            persistent=row.persistent,
        )
        for row in rows
    ]
    return Page[Bucket](items=buckets, next_cursor=more)
