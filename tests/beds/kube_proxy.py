"""Stands between a client and the bed's API server, and misbehaves on request."""

import asyncio
import contextlib
import re
import ssl
import threading

from tests.beds import kube

_REFUSAL = b"HTTP/1.1 %d No\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class KubeProxy:
    def __init__(self):
        self.requests = []
        # How many of the next requests to answer with 429 or 403, and of watches to send to a lost version.
        self.throttle = self.forbid = self.expire = 0
        self.is_silent = self.is_dead = False
        self._open = set()
        self._tls = ssl.create_default_context(cafile=kube.FOLDER / "live/ca.crt")
        self._tls.load_cert_chain(kube.FOLDER / "live/admin.crt", kube.FOLDER / "live/admin.key")
        self._loop = asyncio.new_event_loop()
        server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def count(self, part):
        return sum(part in request for request in self.requests)

    def drop(self, part):
        """Cuts the connections whose request has this in it, and returns how many."""
        doomed = [writer for request, writer in list(self._open) if part in request]
        for writer in doomed:
            self._loop.call_soon_threadsafe(writer.transport.abort)
        return len(doomed)

    async def _serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            request = head.partition(b"\r\n")[0].decode()
            self.requests.append(request)
            if self.is_dead:
                writer.transport.abort()
            elif self.is_silent:
                await reader.read()
            elif self.throttle:
                self.throttle -= 1
                writer.write(_REFUSAL % 429)
                await reader.read()
            elif self.forbid:
                self.forbid -= 1
                writer.write(_REFUSAL % 403)
                await reader.read()
            else:
                await self._pass_on(self._altered(head), request, reader, writer)

    def _altered(self, head):
        if self.expire and b"watch=true" in head:
            self.expire -= 1
            head = re.sub(rb"resourceVersion=\d+", b"resourceVersion=1", head)
        if b"upgrade" in head.lower():
            return head
        # A request to a connection, so that each is seen.
        return re.sub(rb"(?i)connection: .*\r\n", b"", head[:-2]) + b"Connection: close\r\n\r\n"

    async def _pass_on(self, head, request, reader, writer):
        theirs, to_them = await asyncio.open_connection(kube.NODE_IP, 6443, ssl=self._tls)
        to_them.write(head)
        self._open.add((request, writer))
        copies = [asyncio.create_task(_copy(reader, to_them)), asyncio.create_task(_copy(theirs, writer))]
        await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
        self._open.discard((request, writer))
        to_them.transport.abort()


async def _copy(reader, writer):
    with contextlib.suppress(OSError):
        while data := await reader.read(2**18):
            writer.write(data)
            await writer.drain()
