from typing import Annotated

from fastapi import APIRouter, Depends
from sqlalchemy import ColumnElement, select

from skyfleet.platform.runtime import Runtime
from skyfleet.schemas.common import Page
from skyfleet.schemas.events import AuditEntry
from skyfleet.store.paging import page_of_rows
from skyfleet.store.tables import AuditRecord, User, Workspace
from skyfleet.task.fields import Text
from skyfleet_api.access import CallerDep, RuntimeDep
from skyfleet_api.parameters import Cursor, Limit

router = APIRouter(prefix="/audit", tags=["audit"])

_row = AuditRecord
_SHOWN = (
    select(_row.created_at.label("at"), _row.token_id, _row.address, _row.action, _row.target)
    .add_columns(_row.is_allowed, _row.detail, User.name.label("user"), Workspace.name.label("workspace"))
    .outerjoin_from(_row, User)
    .outerjoin_from(_row, Workspace)
)


class Search:
    def __init__(
        self, user: Text | None = None, denied: bool = False, cursor: Cursor = None, limit: Limit = 100
    ) -> None:
        self._conditions = [User.name == user] * bool(user) + [~_row.is_allowed] * denied
        self._cursor, self._limit = cursor, limit

    def page(self, runtime: Runtime, *conditions: ColumnElement[bool]) -> Page[AuditEntry]:
        with runtime.transaction() as session:
            query = _SHOWN.where(*self._conditions, *conditions)
            rows, more = page_of_rows(session, query, _row.seq, self._cursor, self._limit)
        return Page[AuditEntry](items=[AuditEntry.model_validate(row) for row in rows], next_cursor=more)


@router.get("")
def list_audit_entries(
    runtime: RuntimeDep, caller: CallerDep, search: Annotated[Search, Depends()]
) -> Page[AuditEntry]:
    """The workspace's changes and denials, newest first."""
    return search.page(runtime, _row.workspace_id == caller.workspace_id)


@router.get("/all")
def list_all_audit_entries(runtime: RuntimeDep, search: Annotated[Search, Depends()]) -> Page[AuditEntry]:
    """Every workspace's, with those that are about none, such as logins and refused tokens."""
    return search.page(runtime)
