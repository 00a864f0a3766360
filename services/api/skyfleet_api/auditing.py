"""Writes the audit log: a change in its own transaction, and a denial before it is answered."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any

import structlog
from fastapi import Depends
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session
from starlette.requests import HTTPConnection

from skyfleet.platform.runtime import Runtime
from skyfleet.store import audit

log = structlog.get_logger()


class Change:
    def __init__(self, http: HTTPConnection) -> None:
        self._http = http

    @contextlib.contextmanager
    def transaction(self, detail: str = "") -> Iterator[Session]:
        with self._http.app.state.runtime.transaction() as session:
            yield session
            self.record(session, detail)

    def record(self, session: Session, detail: str = "", **who: Any) -> None:
        _record(session, self._http, detail, **who)


async def deny(runtime: Runtime, http: HTTPConnection, reason: str) -> None:
    try:
        await runtime.in_transaction(lambda session: _record(session, http, reason, is_allowed=False))
    except OperationalError:
        log.warning("denial_not_recorded", path=http.scope["path"], reason=reason)


def address_of(http: HTTPConnection) -> str | None:
    return http.client.host if http.client else None


def _record(session: Session, http: HTTPConnection, detail: str, **more: Any) -> None:
    who, route = http.scope.get("principal"), http.scope.get("route")
    known: dict[str, Any] = {
        "user_id": who and who.user_id,
        "token_id": who and who.token_id,
        "address": address_of(http),
    }
    known["workspace_id"] = http.scope.get("workspace_id")
    action = route.name if route else http.scope.get("method", "GET")
    audit.record(session, action, http.scope["path"], detail, **known | more)


async def _change(http: HTTPConnection) -> Change:
    return Change(http)


ChangeDep = Annotated[Change, Depends(_change)]
