"""The record of each change and each denial."""

from typing import Any

from sqlalchemy import insert
from sqlalchemy.orm import Session

from skyfleet.lifecycle.reports import as_text
from skyfleet.store.tables import AuditRecord

_ADD = insert(AuditRecord)


def record(
    session: Session, action: str, target: str, detail: str = "", *, is_allowed: bool = True, **who: Any
) -> None:
    """In the transaction of the change itself, so that there is never one without the other."""
    what = {"action": action, "target": as_text(target), "detail": as_text(detail, 2000) or None}
    session.connection().execute(_ADD, {**what, "is_allowed": is_allowed, **who})
