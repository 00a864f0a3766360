"""A TCP load balancer on loopback, which passes over a port that refuses."""

import asyncio
import contextlib
import itertools
import threading


@contextlib.contextmanager
def balancing(port, backends):
    turns = itertools.cycle(backends)

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            for backend in itertools.islice(turns, len(backends)):
                with contextlib.suppress(OSError):
                    theirs = await asyncio.open_connection("127.0.0.1", backend)
                    await asyncio.gather(copy(reader, theirs[1]), copy(theirs[0], writer))
                    return

    async def listen():
        with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", port)):
            await asyncio.to_thread(done.wait)

    done = threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[listen()])
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
