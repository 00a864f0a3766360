"""The runtime as it is sent to a node: the base from a folder, then the agent that this server came with."""

import fcntl
import functools
import gzip
import hashlib
import importlib.util
import re
import tarfile
from pathlib import Path

import skyfleet
from skyfleet.bundle import base, lock
from skyfleet.errors import SkyfleetError

# A container's first process, and what puts the runtime beside it.
BOOT_SCRIPT = Path(__file__).with_name("boot.sh").read_text()
INIT_SCRIPT = Path(__file__).with_name("init.sh").read_text()
INSTALL_SCRIPT = Path(__file__).with_name("install.sh").read_text()
# The same for a machine that is reached over SSH, where nodes share the runtime.
HOST_SCRIPT = Path(__file__).with_name("host.sh").read_text()


class Bundles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def is_built(self) -> bool:
        return any(self._path(architecture).exists() for architecture in lock.PLATFORMS)

    def base(self, architecture: str) -> Path:
        """Built on first use, by one process while the others wait."""
        if architecture not in lock.PLATFORMS:
            raise SkyfleetError(f"Nodes must be {' or '.join(lock.PLATFORMS)}, and not {architecture[:40]}.")
        path = self._path(architecture)
        if not path.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / "building.lock").open("wb") as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                if not path.exists():
                    with path.with_suffix(".part").open("wb") as staged:
                        base.build_base(architecture, staged)
                    path.with_suffix(".part").replace(path)
        return path

    def _path(self, architecture: str) -> Path:
        return self._folder / f"runtime-{_base_hash()}-{architecture}.tar.gz"


def top_layer(agent_config: bytes | None) -> bytes:
    """What follows the base and ends the archive."""
    config = b"" if agent_config is None else base.tar_entry("config.pb", agent_config, 0o600)
    return gzip.compress(_agent_sources() + config + bytes(2 * tarfile.BLOCKSIZE), 1, mtime=0)


@functools.cache
def current_build() -> str:
    """Names this server's agent: its release, and a hash of all that a node would get."""
    digest = hashlib.sha256(_base_hash().encode() + _agent_sources()).hexdigest()
    return f"{skyfleet.__version__}+{digest[:12]}"


def is_outdated(build: str) -> bool:
    """Not if it is a later release's, as while the replicas of a server are being upgraded."""
    return build != current_build() and _release(build) <= _release(current_build())


def _release(build: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", build.partition("+")[0])[:3]]


@functools.cache
def _base_hash() -> str:
    return hashlib.sha256(lock.LOCK.read_bytes() + Path(base.__file__).read_bytes()).hexdigest()[:12]


@functools.cache
def _agent_sources() -> bytes:
    specs = map(importlib.util.find_spec, ("skyfleet_agent", "skyfleet_proto"))
    folders = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    return base.tar_entry("init.sh", INIT_SCRIPT.encode(), 0o644) + b"".join(
        base.tar_entry(f"{base.PACKAGES}/{file.relative_to(folder.parent)}", file.read_bytes(), 0o644)
        for folder in folders
        for file in sorted(folder.rglob("*.py"))
    )
