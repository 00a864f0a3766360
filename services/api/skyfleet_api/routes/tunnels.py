"""A byte stream to a cluster's node, as a WebSocket. An empty message ends the client's half."""

import asyncio
import contextlib
from typing import Annotated
from uuid import UUID

import grpc
from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect
from sqlalchemy.orm import Session

from skyfleet.errors import ClusterNotUpError, TransientError
from skyfleet.nodes.line_owners import Tunnel
from skyfleet.schemas.identity import Role
from skyfleet.store import clusters, leases
from skyfleet.task.model import MAX_NODES
from skyfleet.task.units import MAX_PORT
from skyfleet_api.access import CallerDep, RuntimeDep
from skyfleet_api.auditing import ChangeDep
from skyfleet_api.parameters import ClusterReference
from skyfleet_api.rules import require_role
from skyfleet_proto.agent_pb2 import TunnelFrame

router = APIRouter(prefix="/v1")

BROKEN = 1011


@router.websocket("/clusters/{cluster}/tunnel")
async def tunnel(
    runtime: RuntimeDep,
    caller: CallerDep,
    change: ChangeDep,
    socket: WebSocket,
    cluster: ClusterReference,
    node: Annotated[int, Query(ge=0, lt=MAX_NODES)] = 0,
    port: Annotated[int | None, Query(ge=1, le=MAX_PORT)] = None,
) -> None:
    """To a port, or with none, to an SSH server."""

    def find(session: Session) -> tuple[str, UUID]:
        row = clusters.look_up(session, caller.workspace_id, cluster)
        if row.is_managed and row.owner_id != caller.user_id:
            require_role(
                caller, Role.ADMIN, f"Cluster {row.name} runs {row.owner.name}'s job or service, so this"
            )
        if not row.needs_line:
            raise ClusterNotUpError(f"Cluster {row.name} is {row.status}: {row.status_reason}.")
        if (address := leases.line_address(session, row.id)) is None:
            raise TransientError(f"The server has no line to cluster {row.name} just now.")
        change.record(session, f"cluster={row.name} node={node} port={port or 'ssh'}")
        return address, row.id

    target = TunnelFrame(node=node, port=port or 0, ssh=port is None)
    async with socket.app.state.line_owners.tunnel(*await runtime.in_transaction(find), target) as call:
        await socket.accept()
        directions = [asyncio.create_task(copy(socket, call)) for copy in (_to_node, _from_node)]
        try:
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for direction in directions:
                direction.cancel()


async def _to_node(socket: WebSocket, call: Tunnel) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        # Once the node has hung up, what it said last must still reach the client.
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            data = message.get("bytes")
            await (call.write(TunnelFrame(data=data)) if data else call.done_writing())


async def _from_node(socket: WebSocket, call: Tunnel) -> None:
    with contextlib.suppress(WebSocketDisconnect):
        try:
            while isinstance(frame := await call.read(), TunnelFrame):
                await socket.send_bytes(frame.data)
        except grpc.aio.AioRpcError:
            await socket.close(BROKEN, "the line to the cluster broke")
        else:
            await socket.close()
