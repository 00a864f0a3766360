"""The way to a pod's agent: its address where that works, and otherwise a port-forward."""

import asyncio
import contextlib
import ssl
import time
from collections.abc import AsyncIterator
from weakref import WeakKeyDictionary

import structlog

from skyfleet.errors import SkyfleetError, TransientError
from skyfleet.lifecycle.reports import Node
from skyfleet.providers.kubernetes import streams
from skyfleet.providers.kubernetes.api import Api, MissingError
from skyfleet_proto.conventions import SERVER_NAME_SUFFIX, address

# The second is for a context whose pods have been tried by address, and have never answered.
PROBE_SECONDS, SHORT_PROBE_SECONDS = 0.3, 0.05
# A refusal means that the address works and the agent is starting, or that it is some other machine's.
STARTING_SECONDS = 1.5

log = structlog.get_logger()

_has_answered: WeakKeyDictionary[Api, bool] = WeakKeyDictionary()

_ANY_CERTIFICATE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_ANY_CERTIFICATE.check_hostname, _ANY_CERTIFICATE.verify_mode = False, ssl.CERT_NONE
_ANY_CERTIFICATE.set_alpn_protocols(["h2"])


@contextlib.asynccontextmanager
async def reach(api: Api, pod_path: str, node: Node, try_address: bool) -> AsyncIterator[str]:
    if try_address:
        patience = PROBE_SECONDS if _has_answered.get(api, True) else SHORT_PROBE_SECONDS
        if await _agent_answers(node.ip, node.agent_port, patience):
            _has_answered[api] = True
            yield address(node.ip, node.agent_port)
            return
        _has_answered.setdefault(api, False)
    await _require_the_right_to_forward(api, pod_path, node.agent_port)
    forwards: set[asyncio.Task[None]] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await streams.forward(api, pod_path, node.agent_port, reader, writer)
        except SkyfleetError as error:
            log.info("forward_ended", pod=node.id, error=str(error))
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        forwards.add(task := asyncio.create_task(serve(reader, writer)))
        task.add_done_callback(forwards.discard)

    # gRPC dials again when a forward drops, or opens before the agent listens, and each dial gets a new one.
    listener = await asyncio.start_server(accept, "127.0.0.1", 0, limit=streams.FRAME_BYTES)
    try:
        yield address("127.0.0.1", listener.sockets[0].getsockname()[1])
    finally:
        listener.close()
        for task in forwards:
            task.cancel()


async def _require_the_right_to_forward(api: Api, pod_path: str, port: int) -> None:
    """gRPC would show its lack only as silence."""
    with contextlib.suppress(TransientError, MissingError):
        async with streams.open_stream(api, f"{pod_path}/portforward", [("ports", port)]) as stream:
            stream.transport.abort()


async def _agent_answers(ip: str, port: int, patience: float) -> bool:
    """Only chooses the way. The line checks the certificate."""
    deadline = time.monotonic() + STARTING_SECONDS
    while time.monotonic() < deadline:
        try:
            async with asyncio.timeout(patience):
                _, writer = await asyncio.open_connection(ip, port)
            with contextlib.closing(writer):
                await writer.start_tls(_ANY_CERTIFICATE, ssl_handshake_timeout=STARTING_SECONDS)
                certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
                writer.transport.abort()
            return SERVER_NAME_SUFFIX.encode() in certificate
        except ConnectionRefusedError:
            await asyncio.sleep(0.02)
        except OSError:
            break
    return False
