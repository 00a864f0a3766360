"""The way to a node's agent: a port on loopback, each connection to which becomes an SSH channel."""

import asyncio
import concurrent.futures
import contextlib
from collections.abc import AsyncIterator

import asyncssh

from skyfleet.lifecycle.reports import Node
from skyfleet.providers.errors import UnreachableError
from skyfleet.providers.remote import links
from skyfleet.providers.remote.links import Link
from skyfleet_proto.conventions import CHUNK_BYTES, address

# Before saying that the machine cannot be reached, since the caller will ask again at once.
FAILURE_PAUSE_SECONDS = 1.5

_Reader = asyncio.StreamReader | asyncssh.SSHReader[bytes]
_Writer = asyncio.StreamWriter | asyncssh.SSHWriter[bytes]


@contextlib.asynccontextmanager
async def reach(link: Link, node: Node) -> AsyncIterator[str]:
    """For any event loop."""
    target: concurrent.futures.Future[str] = concurrent.futures.Future()

    async def serve() -> str:
        await _await_agent(link, node)
        async with asyncio.TaskGroup() as forwards:

            def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                forwards.create_task(_forward(link, node, reader, writer))

            listener = await asyncio.start_server(accept, "127.0.0.1", 0)
            with contextlib.closing(listener):
                target.set_result(address(*listener.sockets[0].getsockname()))
                return await asyncio.Future[str]()

    serving = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(serve(), links.loop()))
    try:
        done, _ = await asyncio.wait([asyncio.wrap_future(target), serving], return_when="FIRST_COMPLETED")
        yield done.pop().result()
    finally:
        serving.cancel()


async def _await_agent(link: Link, node: Node) -> None:
    """gRPC would show every kind of trouble as silence."""
    pause = 0.05
    while True:
        try:
            async with link.use() as connection:
                _, probe = await connection.open_connection(node.ip, node.agent_port)
                probe.close()
                return
        except UnreachableError:
            await asyncio.sleep(FAILURE_PAUSE_SECONDS)
            raise
        except (asyncssh.Error, OSError) as error:
            if getattr(error, "code", None) == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
                await asyncio.sleep(FAILURE_PAUSE_SECONDS)
                raise UnreachableError(f"sshd on {link.name} needs AllowTcpForwarding") from None
        await asyncio.sleep(pause := min(2 * pause, 1))


async def _forward(
    link: Link, node: Node, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with contextlib.closing(writer), contextlib.suppress(UnreachableError, asyncssh.Error, OSError):
        async with link.use() as connection:
            far_reader, far_writer = await connection.open_connection(node.ip, node.agent_port)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader: _Reader, writer: _Writer) -> None:
    """Closing the writer ends the other direction too."""
    with contextlib.closing(writer), contextlib.suppress(asyncssh.Error, OSError):
        while data := await reader.read(CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
