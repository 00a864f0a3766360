"""What this machine has."""

import functools
import os
import random
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Collection
from dataclasses import dataclass

import psutil

from skyfleet.errors import TransientError
from skyfleet.placement.fit import NoOfferError
from skyfleet.providers.gpu_names import gpu_names

PROBE_SECONDS = 20
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Gpu:
    index: str
    # SkyPilot's names for it, the most exact first.
    names: tuple[str, ...]

    def is_a(self, name: str) -> bool:
        return name.upper() in (known.upper() for known in self.names)


def cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def memory_gb() -> float:
    return round(psutil.virtual_memory().total / 2**30, 1)


def gpus() -> list[Gpu]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index,name,memory.total", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=PROBE_SECONDS, check=True)
    except subprocess.TimeoutExpired:
        raise TransientError(f"nvidia-smi did not answer in {PROBE_SECONDS} s") from None
    except subprocess.CalledProcessError as error:
        raise NoOfferError(f"nvidia-smi failed: {(error.stdout + error.stderr).strip()}") from None
    rows = re.findall(r"^(\d+), (.+), (\S+)$", listing.stdout, re.MULTILINE)
    # Memory is "[N/A]" where the GPU shares the system's.
    return [Gpu(index, gpu_names(name, int(mib) if mib.isdigit() else 0)) for index, name, mib in rows]


@functools.cache
def has_mount_namespaces() -> bool:
    probe = [sys.executable, "-P", "-m", "skyfleet_agent.private_root"]
    return subprocess.run(probe, capture_output=True, timeout=PROBE_SECONDS, check=False).returncode == 0


def unused_address(taken: Collection[str]) -> str:
    """A loopback address for one node, or the only one where the system has no others, as on macOS."""
    while (address := "127." + ".".join(str(random.randint(2, 254)) for _ in range(3))) in taken:
        pass
    try:
        free_port(address)
    except OSError:
        return LOOPBACK
    return address


def free_port(address: str) -> int:
    with socket.socket() as probe:
        probe.bind((address, 0))
        return int(probe.getsockname()[1])
