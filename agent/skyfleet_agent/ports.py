"""Finds a service's replica its port, on a machine whose network other nodes may share."""

import contextlib
import random
import socket
import subprocess
from pathlib import Path

from skyfleet_agent import surroundings
from skyfleet_agent.state import State
from skyfleet_proto.agent_pb2 import PortClaim

# Below those that outgoing connections are given.
SPARE_PORTS = range(20000, 30000)
TRIAL_SECONDS = 5

_claims: list[socket.socket] = []


def can_isolate(helper: str, scratch: Path) -> bool:
    trial = [*surroundings.PYTHON, "skyfleet_agent.private_network", helper, str(scratch)]
    with contextlib.suppress(subprocess.SubprocessError):
        return not subprocess.run(trial, stdin=subprocess.DEVNULL, timeout=TRIAL_SECONDS).returncode
    return False


def claim(state: State, ip: str, asked: PortClaim, helper: str) -> PortClaim:
    if earlier := state.fact("port"):
        return PortClaim.FromString(earlier)
    found = PortClaim(wanted=asked.wanted, network_helper=helper, ip=ip)
    if not helper and _is_free(asked.wanted):
        if _take(asked.wanted):
            found.given = asked.wanted
        elif asked.may_insist:
            return found
    spare = (port for port in random.sample(SPARE_PORTS, 1000) if _is_free(port) and _take(port))
    found.given = found.given or next(spare, asked.wanted)
    state.set_fact("port", found.SerializeToString())
    return found


def _is_free(port: int) -> bool:
    """It does not listen, and so cannot make the holder's own bind fail."""
    try:
        with socket.socket() as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind(("", port))
    except OSError as error:
        return isinstance(error, PermissionError)  # the task may have sudo
    return True


def _take(port: int) -> bool:
    """Its server may not listen for minutes, so the UDP port of that number keeps other nodes off."""
    marker = socket.socket(type=socket.SOCK_DGRAM)
    try:
        marker.bind(("127.0.0.1", port))
    except OSError as error:
        marker.close()
        return isinstance(error, PermissionError)
    _claims.append(marker)
    return True
