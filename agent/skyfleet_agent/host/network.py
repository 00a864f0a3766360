"""The address and the port at which the other nodes reach this one."""

import contextlib
import ipaddress
import random
import socket
from collections.abc import Iterator

# Below the ports that Linux gives to outgoing connections, which could take ours while the agent restarts.
AGENT_PORTS = range(23000, 24000)


def own_address(*likeliest: str) -> str:
    return next(filter(_is_reachable, _candidates(likeliest)), "127.0.0.1")


def free_port(ip: str) -> int:
    for port in random.sample(AGENT_PORTS, len(AGENT_PORTS)):
        family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        with contextlib.suppress(OSError), socket.create_server((ip, port), family=family):
            return port
    raise OSError(f"nothing can listen on {ip}; is that an address of this host?")


def is_listening(ip: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((ip, port), timeout=1):
        return True
    return False


def _candidates(likeliest: tuple[str, ...]) -> Iterator[str]:
    import psutil  # noqa: PLC0415 - most requests need no address

    own = [found.address for some in psutil.net_if_addrs().values() for found in some]
    yield from (address for address in likeliest if address in own)
    with contextlib.suppress(OSError):
        named = [str(found[4][0]) for found in socket.getaddrinfo(socket.gethostname(), None)]
        yield from (address for address in named if address in own)
    yield from sorted(own, key=lambda address: ":" in address)


def _is_reachable(text: str) -> bool:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(text)
        return not (address.is_loopback or address.is_link_local)
    return False
