"""Reads what the node is using: a container's own, and elsewhere the whole machine's. Zero if unknown."""

import asyncio
import contextlib
import os
import shutil
from pathlib import Path

from skyfleet_proto.agent_pb2 import GpuReading

NVIDIA_SMI_SECONDS = 10

_CGROUP = Path("/sys/fs/cgroup")
_QUERY = ("--query-gpu=index,uuid,utilization.gpu,memory.used", "--format=csv,noheader,nounits")


def cpu_seconds(is_container: bool) -> float:
    with contextlib.suppress(OSError, KeyError, ValueError):
        if not is_container:
            user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
            return (user + nice + system) / os.sysconf("SC_CLK_TCK")
        if (in_v1 := _CGROUP / "cpuacct/cpuacct.usage").exists():
            return int(in_v1.read_text()) / 1e9
        return _figures(_CGROUP / "cpu.stat")["usage_usec"] / 1e6
    return 0


def memory_gb(is_container: bool) -> float:
    """Without the page cache."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        if not is_container:
            kibibytes = _figures(Path("/proc/meminfo"))
            return (kibibytes["MemTotal:"] - kibibytes["MemAvailable:"]) / 2**20
        if (in_v1 := _CGROUP / "memory/memory.stat").exists():
            return _figures(in_v1)["total_rss"] / 2**30
        return _figures(_CGROUP / "memory.stat")["anon"] / 2**30
    return 0


async def gpus() -> dict[str, GpuReading]:
    """By UUID."""
    found = {}
    for line in (await _ask_nvidia_smi()).splitlines():
        with contextlib.suppress(ValueError):  # a GPU that is split by MIG says [N/A]
            index, uuid, percent, mebibytes = (word.strip() for word in line.split(","))
            found[uuid] = GpuReading(
                index=int(index), percent=float(percent), memory_gb=float(mebibytes) / 1024
            )
    return found


async def _ask_nvidia_smi() -> str:
    if not (program := shutil.which("nvidia-smi")):
        return ""
    with contextlib.suppress(OSError):  # which a timeout is too
        process = await asyncio.create_subprocess_exec(
            program, *_QUERY, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.DEVNULL
        )
        try:
            return (await asyncio.wait_for(process.communicate(), NVIDIA_SMI_SECONDS))[0].decode(
                errors="replace"
            )
        finally:
            if process.returncode is None:
                process.kill()
    return ""


def _figures(path: Path) -> dict[str, int]:
    return {line.split()[0]: int(line.split()[1]) for line in path.read_text().splitlines()}
