"""One kept connection for each machine in this process. They all live on one event loop, in a thread."""

import asyncio
import contextlib
import functools
import shlex
import threading
import time
from collections.abc import AsyncIterator, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import UUID

import asyncssh
import tenacity

from skyfleet.lifecycle.reports import as_text
from skyfleet.providers.errors import UnreachableError
from skyfleet.providers.records import Records
from skyfleet.providers.remote.dialling import LoginRefusedError, dial
from skyfleet.providers.remote.logins import Login

# sshd allows ten on a connection. Forwards do not count.
SESSIONS_AT_ONCE = 8
IDLE_SECONDS = 600
REDIAL_SECONDS, REDIAL_AFTER_REFUSAL_SECONDS = 1, 60
# For a machine whose last dial failed. The dial goes on, for whoever asks next.
SHORT_WAIT_SECONDS = 1
TIDYING_INTERVAL = 64
COMMAND_SECONDS = 60
MAX_OUTPUT_BYTES = 64 * 2**20

# The account's shell may be csh or fish, and sees only this. The script and its arguments come on standard
# input, where `ps` does not show them.
_COMMAND = """bash -c 'IFS= read -r -d "" script; eval "$script"'"""
# Whatever a start-up file prints comes before it.
_MARK = b"\0skyfleet\0"

Value = TypeVar("Value")

_links: dict[tuple[UUID, Login], "Link"] = {}
_starting = threading.Lock()


@dataclass(frozen=True)
class Ran:
    code: int
    output: bytes
    complaint: str


class Link:
    def __init__(self, login: Login, records: Records) -> None:
        self.name = login.name
        self.installing = asyncio.Lock()
        self._login, self._records = login, records
        self._sessions = asyncio.Semaphore(SESSIONS_AT_ONCE)
        self._holder: asyncio.Task[None] | None = None
        self._open: asyncssh.SSHClientConnection | None = None
        self._dialled = asyncio.Event()
        self._failure: str | None = None
        self._redial_at, self._used_at = 0.0, time.monotonic()
        self._users = 0

    @property
    def is_disused(self) -> bool:
        is_held = self._holder is not None and not self._holder.done()
        return not (is_held or self._users) and time.monotonic() > self._used_at + IDLE_SECONDS

    def close(self) -> None:
        """On the loop. A later use dials again."""
        if self._open and not self._users:
            self._open.close()

    def forgive(self) -> None:
        """The next use dials at once, and waits for the outcome."""
        self._failure = None
        if self._login.via:
            link_to(self._login.via, self._records).forgive()

    @contextlib.asynccontextmanager
    async def use(self) -> AsyncIterator[asyncssh.SSHClientConnection]:
        self._users += 1
        try:
            yield await self._connection()
        finally:
            self._users -= 1
            self._used_at = time.monotonic()

    async def run(
        self,
        script: str,
        arguments: Sequence[str],
        payload: Iterable[bytes | memoryview] = (),
        seconds: float = COMMAND_SECONDS,
    ) -> Ran:
        """The script must be safe to repeat: a kept connection may turn out to have ended."""
        header = f"set -- {shlex.join(arguments)}\nprintf '\\0skyfleet\\0'\n{script}\0".encode()
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type((asyncssh.Error, ConnectionError)),
            wait=tenacity.wait_random_exponential(0.1),
            stop=tenacity.stop_after_attempt(6),
            reraise=True,
        )
        try:
            return await retrying(self._run_once, [header, *payload], seconds)
        except TimeoutError:
            raise UnreachableError(f"{self.name} did not finish a command in {seconds:g} s") from None
        except (asyncssh.Error, ConnectionError) as error:
            raise UnreachableError(f"{self.name} does not run commands: {error}") from None

    async def _run_once(self, parts: Sequence[bytes | memoryview], seconds: float) -> Ran:
        process: asyncssh.SSHClientProcess[bytes]
        async with self.use() as connection, self._sessions, asyncio.timeout(seconds):
            process = await connection.create_process(_COMMAND, encoding=None, request_pty=False)
            with contextlib.closing(process):
                _, output, errors = await asyncio.gather(
                    _send(process.stdin, parts), _read(process.stdout), _read(process.stderr)
                )
                await process.wait_closed()
        if process.returncode is None:
            raise ConnectionError("the connection broke")
        before, mark, output = output.partition(_MARK)
        complaint = as_text(
            (errors or before * (not mark)).decode(errors="replace").strip().rpartition("\n")[2]
        )
        if not mark:
            raise UnreachableError(f"{self.name} does not run bash for {self._login.user}: {complaint}")
        return Ran(process.returncode, output, complaint)

    async def _connection(self) -> asyncssh.SSHClientConnection:
        if self._open and self._open.is_closed() and self._holder:
            await asyncio.wait([self._holder])
        is_due = not self._failure or time.monotonic() >= self._redial_at
        if is_due and (self._holder is None or self._holder.done()):
            self._dialled = asyncio.Event()
            self._holder = asyncio.create_task(self._hold())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SHORT_WAIT_SECONDS if self._failure else None):
                await self._dialled.wait()
        if self._open is None:
            raise UnreachableError(self._failure or f"the connection to {self.name} broke")
        return self._open

    async def _hold(self) -> None:
        via = link_to(self._login.via, self._records).use() if self._login.via else contextlib.nullcontext()
        try:
            async with via as tunnel, await dial(self._login, self._records, tunnel) as self._open:
                self._failure, self._used_at = None, time.monotonic()
                self._dialled.set()
                closed = asyncio.ensure_future(self._open.wait_closed())
                while not closed.done() and (self._users or time.monotonic() < self._used_at + IDLE_SECONDS):
                    await asyncio.wait([closed], timeout=IDLE_SECONDS / 10)
        except UnreachableError as error:
            pause = REDIAL_AFTER_REFUSAL_SECONDS if isinstance(error, LoginRefusedError) else REDIAL_SECONDS
            self._failure, self._redial_at = as_text(str(error)), time.monotonic() + pause
        finally:
            self._open = None
            self._dialled.set()


def link_to(login: Login, records: Records) -> Link:
    if len(_links) % TIDYING_INTERVAL == 0:  # rented machines come and go
        for key in [key for key, link in list(_links.items()) if link.is_disused]:
            _links.pop(key, None)
    return _links.setdefault((records.account_id, login), Link(login, records))


def wait_for(work: Coroutine[Any, Any, Value]) -> Value:
    """For a worker's thread."""
    return asyncio.run_coroutine_threadsafe(work, loop()).result()


def loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _started_loop()


@functools.cache
def _started_loop() -> asyncio.AbstractEventLoop:
    asyncssh.set_log_level("WARNING")
    started = asyncio.new_event_loop()
    threading.Thread(target=started.run_forever, name="ssh", daemon=True).start()
    return started


async def _send(writer: asyncssh.SSHWriter[bytes], parts: Iterable[bytes | memoryview]) -> None:
    with contextlib.suppress(BrokenPipeError):  # then its exit status says why
        for part in parts:
            writer.write(bytes(part))
            await writer.drain()
        writer.write_eof()


async def _read(reader: asyncssh.SSHReader[bytes]) -> bytes:
    """Bounded, since whoever has the account controls what it prints."""
    try:
        await reader.readexactly(MAX_OUTPUT_BYTES)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
    raise UnreachableError(f"a command printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
