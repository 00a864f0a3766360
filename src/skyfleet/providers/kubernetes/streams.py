"""Exec and port-forward, over the API server's WebSockets. A frame's first byte is its channel."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from urllib.parse import urlencode

from websockets import Subprotocol
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from skyfleet.providers.kubernetes.api import READ_SECONDS, Api

FRAME_BYTES = 256 * 1024
_DATA, _FAILURE = 0, 1


@contextlib.asynccontextmanager
async def open_stream(
    api: Api, path: str, query: Sequence[tuple[str, object]]
) -> AsyncIterator[ClientConnection]:
    access = await api.in_thread(api.access)
    try:
        async with connect(
            f"ws{access.url.removeprefix('http')}{path}?{urlencode(query)}",
            subprotocols=[Subprotocol("v4.channel.k8s.io")],
            additional_headers=access.headers,
            user_agent_header=None,
            ssl=access.tls,
            proxy=access.proxy,
            compression=None,
            open_timeout=READ_SECONDS,
            close_timeout=1,
            ping_interval=None,
            **{"server_hostname": access.server_name} if access.server_name and access.tls else {},  # type: ignore[arg-type]
        ) as stream:
            yield stream
    except InvalidStatus as refusal:
        raise api.error(refusal.response.status_code, bytes(refusal.response.body)) from None
    except (OSError, WebSocketException) as error:
        raise api.unreachable(error) from None


async def forward(
    api: Api, pod_path: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Joins a connection to a pod's port, until either ends. It opens even if nothing listens there."""
    async with open_stream(api, f"{pod_path}/portforward", [("ports", port)]) as stream:

        async def send() -> None:
            with contextlib.suppress(OSError, WebSocketException):
                while data := await reader.read(FRAME_BYTES):
                    await stream.send(bytes([_DATA]) + data)
            await stream.close()

        sending = asyncio.create_task(send())
        announced = set()
        try:
            async for frame in stream:
                assert isinstance(frame, bytes)
                if not frame:
                    continue
                if frame[0] not in announced:  # each channel begins with the port's number
                    announced.add(frame[0])
                elif frame[0] == _FAILURE:
                    return
                else:
                    writer.write(frame[1:])
                    await writer.drain()
        finally:
            sending.cancel()
