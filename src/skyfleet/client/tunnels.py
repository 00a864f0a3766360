"""Byte streams to a cluster's nodes, through the server."""

import contextlib
import json
import threading
from collections.abc import Callable
from urllib.parse import quote, urlencode

import tenacity
from websockets.exceptions import ConnectionClosed, ConnectionClosedError, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from skyfleet.client.server import Server
from skyfleet.errors import SkyfleetError, TransientError

CHUNK_BYTES = 256 * 1024
OPENING_SECONDS = 30
# A line may be changing hands.
PATIENCE_SECONDS = 5


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(TransientError),
    wait=tenacity.wait_fixed(0.25),
    stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
    reraise=True,
)
def open_tunnel(server: Server, cluster_id: str, node: int, port: int | None) -> ClientConnection:
    """To a port, or with none, to an SSH server."""
    query = urlencode({"node": node} | ({"port": port} if port else {}))
    base = server.endpoint.rstrip("/").replace("http", "ws", 1)
    try:
        return connect(
            f"{base}/v1/clusters/{quote(cluster_id, safe='')}/tunnel?{query}",
            additional_headers=server.headers,
            proxy=None if server.is_standalone else True,
            compression=None,
            open_timeout=OPENING_SECONDS,
            ping_interval=None,
        )
    except InvalidStatus as refusal:
        status = refusal.response.status_code
        detail = f"{server.endpoint} answered {status}. Does its proxy pass WebSockets?"
        with contextlib.suppress(ValueError, KeyError, TypeError):
            detail = json.loads(refusal.response.body)["detail"]
        raise (TransientError if status >= 502 or status == 429 else SkyfleetError)(detail) from None
    except (OSError, WebSocketException) as error:
        raise TransientError(f"Cannot reach the server at {server.endpoint}: {error}") from None


def join(tunnel: ClientConnection, read: Callable[[int], bytes], write: Callable[[bytes], object]) -> None:
    """Copies both ways, until the node's end closes or ours cannot be written."""

    def send() -> None:
        try:
            while data := read(CHUNK_BYTES):
                tunnel.send(data)
            tunnel.send(b"")
        except OSError:
            tunnel.close()
        except ConnectionClosed:
            pass

    threading.Thread(target=send, daemon=True).start()
    try:
        with tunnel, contextlib.suppress(OSError):
            for data in tunnel:
                write(data if isinstance(data, bytes) else b"")
    except ConnectionClosedError as error:
        raise SkyfleetError(
            f"The tunnel closed: {(error.rcvd and error.rcvd.reason) or 'the server went away'}."
        ) from None
