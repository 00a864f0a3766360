"""Every path needs a bearer token unless it is listed here, and is refused before its body is read."""

from typing import Annotated

from fastapi import Depends
from fastapi.security.utils import get_authorization_scheme_param
from sqlalchemy.exc import OperationalError
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from skyfleet.platform.runtime import Runtime
from skyfleet.store.identity import Caller, authenticate
from skyfleet_api.problems import database_is_away, problem

OPEN_PATHS = {"/healthz"}


class RequireToken:
    def __init__(self, app: ASGIApp, runtime: Runtime) -> None:
        self._app = app
        self._runtime = runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "lifespan" or scope["path"] in OPEN_PATHS
        handler = self._app if is_open else await self._admit(scope)
        await handler(scope, receive, send)

    async def _admit(self, scope: Scope) -> ASGIApp:
        scheme, token = get_authorization_scheme_param(Headers(scope=scope).get("authorization"))
        if scheme.lower() == "bearer":
            try:
                caller = await self._runtime.in_transaction(lambda session: authenticate(session, token))
            except OperationalError:
                return database_is_away()
            if caller:
                scope["caller"] = caller
                return self._app
        return problem(401, "This needs a valid bearer token.", {"WWW-Authenticate": "Bearer"})


async def _caller(request: HTTPConnection) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


async def _runtime(request: HTTPConnection) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


CallerDep = Annotated[Caller, Depends(_caller)]
RuntimeDep = Annotated[Runtime, Depends(_runtime)]
