"""A socket on this machine that leads to a replica's port, through its cluster's line."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from pathlib import Path

import grpc

from skyfleet.errors import SkyfleetError, TransientError
from skyfleet.nodes.line_owners import LineOwners, Tunnel
from skyfleet_proto.agent_pb2 import TunnelFrame
from skyfleet_proto.conventions import CHUNK_BYTES
from skyfleet_serve_controller.balancer.records import Target


class Entrance:
    def __init__(
        self,
        path: Path,
        owners: LineOwners,
        target: Callable[[], Target],
        on_failure: Callable[[SkyfleetError], None],
        detour: Path | None = None,
    ) -> None:
        """A connection that cannot be taken through goes to `detour`, with none of its bytes lost."""
        self.path, self.connections = path, 0
        self._owners, self._target, self._on_failure, self._detour = owners, target, on_failure, detour
        self._server: asyncio.Server | None = None

    async def open(self) -> None:
        self._server = self._server or await asyncio.start_unix_server(self._serve, self.path, backlog=4096)

    def close(self) -> None:
        if self._server:
            self._server.close()
        self.path.unlink(missing_ok=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            try:
                await self._take_through(reader, writer)
            except SkyfleetError as error:
                self._on_failure(error)
                if self._detour:
                    other_reader, other_writer = await asyncio.open_unix_connection(self._detour)
                    with contextlib.closing(other_writer):
                        await _until_either_ends(_copy(reader, other_writer), _copy(other_reader, writer))

    async def _take_through(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        target = self._target()
        if target.line_address is None:
            raise TransientError("The server has no line to its cluster.")
        self.connections += 1
        try:
            frame = TunnelFrame(port=target.port)
            async with self._owners.tunnel(target.line_address, target.cluster_id, frame) as call:
                await _until_either_ends(_to_node(reader, call), _from_node(call, writer))
        finally:
            self.connections -= 1


async def _until_either_ends(*directions: Coroutine[None, None, None]) -> None:
    """nginx never half-closes, so the end of one direction is the end of both."""
    tasks = [asyncio.create_task(direction) for direction in directions]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(CHUNK_BYTES):
            writer.write(data)
            await writer.drain()


async def _to_node(reader: asyncio.StreamReader, call: Tunnel) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(CHUNK_BYTES):
            # Once the node has hung up, what it said last must still be passed on.
            with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                await call.write(TunnelFrame(data=data))


async def _from_node(call: Tunnel, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError, grpc.aio.AioRpcError):
        while isinstance(frame := await call.read(), TunnelFrame):
            writer.write(frame.data)
            await writer.drain()
