"""Programs that the server itself runs, from conda-forge where the machine has none."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from skyfleet.errors import SkyfleetError

# The first that can reload without closing a busy client's connection.
OLDEST_NGINX = (1, 27, 4)


def is_installed(prefix: Path) -> bool:
    return (prefix / "installed").exists()


def install(package: str, program: str, prefix: Path, say: Callable[[str], None]) -> None:
    # Large, and needed once.
    import asyncio  # noqa: PLC0415

    import rattler  # noqa: PLC0415

    cache = prefix.with_name("cache")
    channel = os.environ.get("SKYFLEET_CONDA_CHANNEL") or "conda-forge"

    async def solve_and_install() -> None:
        say(f"No suitable {program} here; installing {package} from {channel} in {prefix}.")
        gateway = rattler.Gateway(cache_dir=cache)
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve([channel], [package], gateway=gateway, virtual_packages=virtual)
        megabytes = sum(record.size or 0 for record in records) / 1e6
        say(f"Downloading {len(records)} packages, {megabytes:.0f} MB.")
        await rattler.install(
            records, prefix, cache_dir=cache, execute_link_scripts=False, show_progress=os.isatty(2)
        )

    shutil.rmtree(prefix, ignore_errors=True)  # an install that was cut short
    try:
        asyncio.run(solve_and_install())
    except Exception as error:
        raise SkyfleetError(
            f"Could not install {package} from {channel}: {error}\n"
            f"Check the network, or put {program} on the PATH yourself."
        ) from error
    (prefix / "installed").touch()
    shutil.rmtree(cache, ignore_errors=True)


def machines_nginx() -> Path | None:
    if not (found := shutil.which("nginx")):
        return None
    banner = subprocess.run([found, "-V"], capture_output=True, text=True, check=False).stderr
    version = tuple(map(int, re.findall(r"\d+", banner)[:3]))
    has_modules = "http_ssl_module" in banner and "http_auth_request_module" in banner
    return Path(found) if version >= OLDEST_NGINX and has_modules else None
