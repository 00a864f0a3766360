"""A byte stream to a port on this node."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from skyfleet_proto.agent_pb2 import TunnelFrame
from skyfleet_proto.conventions import CHUNK_BYTES


async def relay(ip: str, port: int, frames: AsyncIterator[TunnelFrame]) -> AsyncIterator[TunnelFrame]:
    """Raises OSError if nothing listens. The end of `frames` half-closes the connection."""
    try:
        reader, writer = await asyncio.open_connection(ip, port)
    except ConnectionRefusedError:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def send() -> None:
        with contextlib.suppress(OSError):
            async for frame in frames:
                writer.write(frame.data)
                await writer.drain()
            writer.write_eof()

    sender = asyncio.create_task(send())
    try:
        yield TunnelFrame()
        while data := await reader.read(CHUNK_BYTES):
            yield TunnelFrame(data=data)
    finally:
        sender.cancel()
        writer.close()
