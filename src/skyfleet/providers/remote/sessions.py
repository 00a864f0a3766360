"""One script, running in one session of a connection."""

import asyncio
import contextlib
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import asyncssh

from skyfleet.lifecycle.reports import as_text
from skyfleet.providers.errors import UnreachableError
from skyfleet.providers.remote.logins import Login
from skyfleet_proto.conventions import ANSWER_MARK, SIZE_BYTES, framed

MAX_OUTPUT_BYTES = 64 * 2**20

# The account's shell may be csh or fish, and sees only this. The script and its arguments come on standard
# input, where `ps` does not show them.
_COMMAND = """bash -c 'IFS= read -r -d "" script; eval "$script"'"""
# Whatever a start-up file prints comes before it.
_MARK = b"\0skyfleet\0"

Payload = Iterable[bytes | memoryview]


@dataclass(frozen=True)
class Ran:
    code: int
    output: bytes
    complaint: str


@dataclass(frozen=True)
class Answer:
    build: str
    message: bytes


class Session:
    def __init__(self, process: asyncssh.SSHClientProcess[bytes], login: Login) -> None:
        self._process, self._login = process, login
        self._printed = b""

    @classmethod
    async def start(
        cls, connection: asyncssh.SSHClientConnection, login: Login, script: str, arguments: Sequence[str]
    ) -> "Session":
        process: asyncssh.SSHClientProcess[bytes]
        process = await connection.create_process(_COMMAND, encoding=None, request_pty=False)
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(
                f"set -- {shlex.join(arguments)}\nprintf '\\0skyfleet\\0'\n{script}\0".encode()
            )
        return cls(process, login)

    async def finish(self, payload: Payload) -> Ran:
        """Gives it the rest of its input, and waits for its end."""
        process = self._process
        _, output, errors = await asyncio.gather(
            self._send(payload), _read(process.stdout), _read(process.stderr)
        )
        await process.wait_closed()
        if process.returncode is None:
            raise ConnectionError("the connection broke")
        before, mark, output = (self._printed + output).partition(_MARK)
        complaint = as_text(
            (errors or before * (not mark)).decode(errors="replace").strip().rpartition("\n")[2]
        )
        if not mark:
            raise UnreachableError(
                f"{self._login.name} does not run bash for {self._login.user}: {complaint}"
            )
        return Ran(process.returncode, output, complaint)

    async def ask(self, request: bytes) -> Answer | Ran:
        """For one of the runtime's programs. The second, if it ends without an answer."""
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(framed(request))
        try:
            await self._process.stdout.readuntil(ANSWER_MARK)
            self._printed = _MARK
            return Answer((await self._frame()).decode(errors="replace"), await self._frame())
        except asyncio.IncompleteReadError as ended:
            self._printed += ended.partial
            return await self.finish(())

    async def leave(self) -> None:
        """Returns once sshd no longer counts it."""
        self.close()
        await self._process.wait_closed()

    def close(self) -> None:
        self._process.close()

    async def _send(self, payload: Payload) -> None:
        with contextlib.suppress(BrokenPipeError):  # then its exit status says why
            for part in payload:
                self._process.stdin.write(bytes(part))
                await self._process.stdin.drain()
            self._process.stdin.write_eof()

    async def _frame(self) -> bytes:
        size = int.from_bytes(await self._process.stdout.readexactly(SIZE_BYTES))
        if size >= MAX_OUTPUT_BYTES:
            raise _too_much()
        return await self._process.stdout.readexactly(size)


async def _read(reader: asyncssh.SSHReader[bytes]) -> bytes:
    """Bounded, since whoever has the account controls what it prints."""
    try:
        await reader.readexactly(MAX_OUTPUT_BYTES)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
    raise _too_much()


def _too_much() -> UnreachableError:
    return UnreachableError(f"a command printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
