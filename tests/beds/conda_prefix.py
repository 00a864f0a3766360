"""`conda_prefix.py FOLDER[:MOVED] SPEC...` installs conda-forge's packages, to be run from MOVED if given."""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

import rattler


async def install(prefix, moved, specs):
    shutil.rmtree(prefix, ignore_errors=True)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as cache:
        gateway, virtual = rattler.Gateway(cache_dir=cache), rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=virtual)
        await rattler.install(
            records, prefix, cache_dir=Path(cache), show_progress=False, alternative_target_prefix=moved
        )


if __name__ == "__main__":
    folder, _, moved = sys.argv[1].partition(":")
    asyncio.run(install(Path(folder), moved or None, sys.argv[2:]))
