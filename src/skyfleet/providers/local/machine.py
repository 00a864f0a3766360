"""What this machine has."""

import functools
import os
import random
import shutil
import socket
import subprocess
import sys
from collections.abc import Collection

import psutil

from skyfleet.errors import TransientError
from skyfleet.placement.fit import NoOfferError
from skyfleet.providers.gpu_names import Gpu, parse_nvidia_smi
from skyfleet_proto.conventions import NVIDIA_SMI_QUERY

PROBE_SECONDS = 20
LOOPBACK = "127.0.0.1"


def cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def memory_gb() -> float:
    return round(psutil.virtual_memory().total / 2**30, 1)


def gpus() -> list[Gpu]:
    if not shutil.which("nvidia-smi"):
        return []
    try:
        listing = subprocess.run(
            NVIDIA_SMI_QUERY, capture_output=True, text=True, timeout=PROBE_SECONDS, check=True
        )
    except subprocess.TimeoutExpired:
        raise TransientError(f"nvidia-smi did not answer in {PROBE_SECONDS} s") from None
    except subprocess.CalledProcessError as error:
        raise NoOfferError(f"nvidia-smi failed: {(error.stdout + error.stderr).strip()}") from None
    return parse_nvidia_smi(listing.stdout)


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
