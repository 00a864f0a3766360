"""What the runtime is made from. Run as a module, in the checkout, this prints a fresh `lock.json`."""

import asyncio
import json
import re
import tomllib
from pathlib import Path
from typing import TypedDict

LOCK = Path(__file__).with_name("lock.json")
PYTHON = "3.12"
OLDEST_GLIBC = "2.17"
# As `uname -m` names them, and as conda does.
PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}

# Python, and the libraries that the agent's imports load.
_FROM_CONDA = "python libsqlite libffi libzlib libgcc libstdcxx"
_FROM_PYPI = "grpcio protobuf psutil structlog typing-extensions asyncssh cryptography cffi"


class Download(TypedDict):
    url: str
    sha256: str


def downloads(architecture: str) -> list[Download]:
    locked: list[Download] = json.loads(LOCK.read_bytes())[architecture]
    return locked


def wheels(uv_lock: Path, architecture: str) -> list[Download]:
    """The versions that the server itself is tested with."""
    abi = rf"(cp{PYTHON.replace('.', '')}-cp\d+|cp3\d[01]?-abi3)-manylinux201[04]_{architecture}"
    packages = {package["name"]: package for package in tomllib.loads(uv_lock.read_text())["package"]}
    chosen = [
        next(
            wheel
            for pattern in (abi, "py3-none-any")
            for wheel in packages[name]["wheels"]
            if re.search(pattern, wheel["url"])
        )
        for name in _FROM_PYPI.split()
    ]
    return [Download(url=wheel["url"], sha256=wheel["hash"].removeprefix("sha256:")) for wheel in chosen]


async def _conda_packages(architecture: str) -> list[Download]:
    import rattler  # noqa: PLC0415 - large, and only a maintainer needs it

    glibc = rattler.GenericVirtualPackage(
        rattler.PackageName("__glibc"), rattler.Version(OLDEST_GLIBC), rattler.BuildString("0")
    )
    records = await rattler.solve(
        ["conda-forge"],
        [f"python={PYTHON}", "libstdcxx"],
        platforms=[rattler.Subdir(PLATFORMS[architecture]), "noarch"],
        virtual_packages=[glibc],
        constraints=["icu <0"],  # some builds of SQLite load it, and it is larger than Python
    )
    return [
        Download(url=record.url, sha256=(record.sha256 or b"").hex())
        for record in sorted(records, key=lambda record: record.url)
        if record.name.normalized in _FROM_CONDA.split()
    ]


if __name__ == "__main__":
    fresh = {name: asyncio.run(_conda_packages(name)) + wheels(Path("uv.lock"), name) for name in PLATFORMS}
    print(json.dumps(fresh, indent=1))
