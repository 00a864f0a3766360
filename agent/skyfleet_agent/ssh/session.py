"""One shell or command of an SSH connection, with a terminal or without."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import signal
import struct
import subprocess
import termios
from collections.abc import Callable

import asyncssh

from skyfleet_agent import surroundings

READ_BYTES = 256 * 1024
# Once the shell has ended, a background job may still hold its terminal open.
TRAILING_SECONDS = 0.1

Session = asyncssh.SSHServerProcess[bytes]


async def run_session(session: Session) -> None:
    shell = shutil.which("bash") or "bash"
    # Not a login shell, since /etc/profile would replace the image's PATH.
    command = [shell, "-c", session.command or 'exec "$0" --rcfile <(echo "$1")']
    command += [] if session.command else [shell, surroundings.STARTUP]
    agent_path = session.channel.get_agent_path()
    extras = {"SHELL": shell, "TERM": session.term_type, "SSH_AUTH_SOCK": agent_path}
    environment = {**os.environ, **session.env, **{name: value for name, value in extras.items() if value}}
    with contextlib.suppress(OSError, asyncssh.Error):
        run = _on_pipes if session.term_type is None else _on_terminal
        status = await run(session, command, environment)
        await session.stdout.drain()
        session.exit(status if status >= 0 else 128 - status)
    session.close()


async def _on_pipes(session: Session, command: list[str], environment: dict[str, str]) -> int:
    pipe = subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        *command, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    assert child.stdin and child.stdout and child.stderr
    stdin = child.stdin
    feeding = asyncio.create_task(_feed(session, child, stdin, lambda _: None))
    feeding.add_done_callback(lambda _: stdin.close())
    await asyncio.gather(_copy(child.stdout, session.stdout), _copy(child.stderr, session.stderr))
    await child.wait()
    feeding.cancel()
    return child.returncode or 0


async def _on_terminal(session: Session, command: list[str], environment: dict[str, str]) -> int:
    master, terminal = os.openpty()

    def resize(size: tuple[int, int, int, int]) -> None:
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], *size[2:]))

    resize(session.term_size)
    child = await asyncio.create_subprocess_exec(
        *command, env=environment, pass_fds=[terminal], preexec_fn=lambda: os.login_tty(terminal)
    )
    os.close(terminal)
    loop, output = asyncio.get_running_loop(), asyncio.StreamReader()
    with os.fdopen(master, "rb", 0) as screen, os.fdopen(os.dup(master), "wb", 0) as keyboard:
        reading, _ = await loop.connect_read_pipe(lambda: _Screen(output), screen)
        writing, flow = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), keyboard
        )
        keys = asyncio.StreamWriter(writing, flow, None, loop)
        tasks = [
            asyncio.create_task(_feed(session, child, keys, resize)),
            closed := asyncio.create_task(session.wait_closed()),
            exited := asyncio.create_task(child.wait()),
        ]
        copying = asyncio.create_task(_copy(output, session.stdout))
        await asyncio.wait([closed, exited], return_when=asyncio.FIRST_COMPLETED)
        await session.stdout.drain()
        await asyncio.wait([copying], timeout=TRAILING_SECONDS)
        # Closing the terminal hangs up on whatever is left.
        reading.close()
        writing.abort()
        for task in tasks:
            task.cancel()
        await copying
    return child.returncode or 0


class _Screen(asyncio.StreamReaderProtocol):
    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)  # a terminal's end is EIO, which would discard what is unread


async def _copy(source: asyncio.StreamReader, sink: asyncssh.SSHWriter[bytes]) -> None:
    while data := await source.read(READ_BYTES):
        sink.write(data)
        await sink.drain()


async def _feed(
    session: Session,
    child: asyncio.subprocess.Process,
    sink: asyncio.StreamWriter,
    resize: Callable[[tuple[int, int, int, int]], None],
) -> None:
    with contextlib.suppress(OSError, asyncssh.Error):
        while not session.stdin.at_eof():
            try:
                sink.write(await session.stdin.read(READ_BYTES))
                await sink.drain()
            except asyncssh.TerminalSizeChanged as change:
                resize(change.term_size)
            except asyncssh.SignalReceived as received:
                child.send_signal(getattr(signal, f"SIG{received.signal}", 0))
            except asyncssh.BreakReceived:
                pass
