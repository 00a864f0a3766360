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


def claim(state: State, ip: str, wanted: int, helper: str) -> PortClaim:
    if earlier := state.fact("port"):
        return PortClaim.FromString(earlier)
    choices = [wanted] * (not helper) + random.sample(SPARE_PORTS, 1000)
    found = PortClaim(wanted=wanted, network_helper=helper, ip=ip, given=next(filter(_take, choices), wanted))
    state.set_fact("port", found.SerializeToString())
    return found


def _take(port: int) -> bool:
    """Its server may not listen for minutes, so the UDP port of that number keeps other nodes off."""
    marker = socket.socket(type=socket.SOCK_DGRAM)
    try:
        marker.bind(("127.0.0.1", port))
        socket.create_server(("", port)).close()
    except OSError as error:
        marker.close()
        return isinstance(error, PermissionError)  # the task may have sudo
    _claims.append(marker)
    return True
