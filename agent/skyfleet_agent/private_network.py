"""Gives a replica a network of its own, so that its twins on this machine can all bind the same port.

slirp4netns is its way out. The way in is a socket that was opened before the network was left.

Run as a module, with that program and a scratch file, this exits 0 if the system allows it.
"""

import contextlib
import os
import socket
import sys
import threading
import time
from pathlib import Path

from skyfleet_agent import private_root

CLONE_NEWNET = 0x40000000
RESOLVER = Path("/etc/resolv.conf")
HELPERS_DNS, OWN_ADDRESS = "10.0.2.3", "10.0.2.100"
READ_BYTES = 64 * 1024


def enter(helper: str, scratch: Path) -> None:
    """Moves this process, which must have a single thread. The helper ends when it does."""
    pid, (alive, alive_in), (ready, ready_in) = os.getpid(), os.pipe(), os.pipe()
    if not (child := os.fork()):
        try:
            os.close(alive_in)
            if not os.fork() and os.read(alive, 1):  # a grandchild, so that nobody waits for it
                for descriptor in (alive, ready_in):
                    os.set_inheritable(descriptor, True)
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
                flags = ["--configure", "--mtu=65520", f"--exit-fd={alive}", f"--ready-fd={ready_in}"]
                os.execv(helper, [helper, *flags, str(pid), "tap0"])
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    os.close(ready_in)
    private_root.unshare(CLONE_NEWNET)
    os.write(alive_in, b".")
    if not os.read(ready, 1):
        raise OSError(f"{helper} could not set up a network")
    if RESOLVER.exists():  # it may name a server on the machine's loopback
        kept = [line for line in RESOLVER.read_bytes().splitlines() if not line.startswith(b"nameserver")]
        scratch.write_bytes(b"\n".join([f"nameserver {HELPERS_DNS}".encode(), *kept, b""]))
        private_root.mount(scratch, RESOLVER, private_root.MS_BIND)


def let_in(outside: socket.socket, port: int) -> None:
    hosts = ["127.0.0.1", outside.getsockname()[0], OWN_ADDRESS, "::1"]

    def accept_forever() -> None:
        while True:
            try:
                threading.Thread(target=_carry, args=(outside.accept()[0], hosts, port), daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads, for now
                time.sleep(0.1)

    threading.Thread(target=accept_forever, daemon=True).start()


def _carry(caller: socket.socket, hosts: list[str], port: int) -> None:
    with caller:
        for host in hosts:
            with contextlib.suppress(OSError), socket.create_connection((host, port)) as server:
                (inward := threading.Thread(target=_copy, args=(caller, server), daemon=True)).start()
                _copy(server, caller)
                inward.join()
                return


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        buffer = memoryview(bytearray(READ_BYTES))
        while size := source.recv_into(buffer):
            sink.sendall(buffer[:size])
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    enter(sys.argv[1], Path(sys.argv[2]))
