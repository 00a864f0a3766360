"""`python -m skyfleet_agent.ssh SOCKET_FD` reads its order from its input, and serves in the background."""

import asyncio
import json
import os
import signal
import socket
import sys

import asyncssh

from skyfleet_agent import surroundings
from skyfleet_agent.ssh.session import run_session

# A laptop that vanishes must not keep its cluster from going idle.
KEEPALIVE_SECONDS = 30


class Server(asyncssh.SSHServer):
    """Asks for no login: the connection came through the API, which has checked the user's token."""

    def begin_auth(self, username: str) -> bool:
        return False

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        return True

    def server_requested(self, listen_host: str, listen_port: int) -> bool:
        return True

    def unix_connection_requested(self, dest_path: str) -> bool:
        return True

    def unix_server_requested(self, listen_path: str) -> bool:
        return True


class Sftp(asyncssh.SFTPServer):
    def exit(self) -> None:
        self.channel.exit(0)  # with no status, scp reports a failure


async def serve(connection: socket.socket, host_key: str) -> None:
    server = await asyncssh.run_server(
        connection,
        server_factory=Server,
        server_host_keys=[asyncssh.import_private_key(host_key)],
        process_factory=run_session,
        sftp_factory=Sftp,
        allow_scp=True,
        encoding=None,
        line_editor=False,
        gss_host=None,
        x509_trusted_certs=None,
        keepalive_interval=KEEPALIVE_SECONDS,
    )
    await server.wait_closed()


def main() -> None:
    order = json.load(sys.stdin.buffer)
    if os.fork():
        return
    os.setsid()
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)  # the agent, a shell's background job, ignores them
    surroundings.enter(order)
    os.chdir(order["home"])
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1])), order["host_key"]))


if __name__ == "__main__":
    main()
