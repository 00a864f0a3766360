import asyncio
import contextlib
import gc
import socket
import warnings
from collections.abc import AsyncIterator

import uvicorn
from fastapi import APIRouter, Depends, FastAPI
from fastapi.security import HTTPBearer
from sqlalchemy import select

import skyfleet
from skyfleet.platform.runtime import Runtime
from skyfleet.platform.wakeups import Wakeups
from skyfleet.schemas.common import ServerInfo
from skyfleet_api import problems
from skyfleet_api.access import CallerDep, RequireToken, RuntimeDep
from skyfleet_api.body_limit import LimitBodies
from skyfleet_api.line_owners import LineOwners
from skyfleet_api.routes import (
    clusters,
    commands,
    costs,
    jobs,
    managed,
    market,
    requests,
    storage,
    tunnels,
    uploads,
)

MAX_TUNNEL_MESSAGE_BYTES = 2**20


def create_app(runtime: Runtime) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        listening = asyncio.create_task(app.state.wakeups.listen())
        yield
        listening.cancel()

    app = FastAPI(
        title="Skyfleet",
        version=skyfleet.__version__,
        lifespan=lifespan,
        # Those pages load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        # Its logs would quote invalid input, which may be a secret.
        telemetry={"logs": False, "metrics": False, "operation_spans": False},
    )
    app.state.runtime = runtime
    app.state.wakeups = Wakeups(runtime.settings)
    app.state.line_owners = LineOwners(runtime)
    app.add_middleware(LimitBodies)
    app.add_middleware(RequireToken, runtime=runtime)
    problems.install(app)
    app.get("/healthz")(health)

    # The middleware does the checking; this only tells OpenAPI.
    v1 = APIRouter(prefix="/v1", dependencies=[Depends(HTTPBearer())], responses=problems.RESPONSES)
    v1.get("/info")(get_info)
    for module in (clusters, commands, costs, jobs, managed, market, requests, storage, uploads):
        v1.include_router(module.router)
    app.include_router(v1)
    app.include_router(tunnels.router)  # OpenAPI cannot describe a WebSocket
    return app


def health(runtime: RuntimeDep) -> dict[str, str]:
    """Needs no token. 503 if Postgres does not answer."""
    with runtime.transaction() as session:
        session.execute(select(1))
    return {"status": "ok"}


async def get_info(caller: CallerDep) -> ServerInfo:
    return ServerInfo(version=skyfleet.__version__, user=caller.user, workspace=caller.workspace)


def serve() -> None:
    runtime = Runtime.for_service("api")
    settings = runtime.settings
    config = uvicorn.Config(
        create_app(runtime),
        host=settings.api_host,
        port=settings.api_port,
        log_config=None,
        access_log=False,
        ws="websockets-sansio",
        ws_max_size=MAX_TUNNEL_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        # Pings keep proxies from closing a quiet tunnel. A full one cannot answer them, and is not dead.
        ws_ping_timeout=None,
        # Streams never end by themselves, and their clients resume.
        timeout_graceful_shutdown=1,
    )
    # Pydantic says this of FastAPI's own body field when a model is built on first use, as ours are.
    warnings.filterwarnings("ignore", "The 'alias' attribute")
    gc.freeze()
    inherited = None if settings.api_socket_fd is None else [socket.socket(fileno=settings.api_socket_fd)]
    uvicorn.Server(config).run(inherited)
