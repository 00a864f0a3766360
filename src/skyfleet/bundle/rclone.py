"""rclone, from conda-forge: for nodes that have buckets, and for the server that makes them."""

import asyncio
import os
import tempfile
from pathlib import Path
from typing import IO

from skyfleet.bundle import base, lock
from skyfleet.errors import SkyfleetError

VERSION = "1.73.3"


def build(platform: str, into: IO[bytes]) -> None:
    from rattler.package_streaming import extract  # noqa: PLC0415 - large, and needed once

    with tempfile.TemporaryDirectory() as scratch:
        extract(base.fetch(asyncio.run(_find(platform)), Path(scratch)), prefix := Path(scratch, "unpacked"))
        into.write((prefix / "bin/rclone").read_bytes())


async def _find(platform: str) -> lock.Download:
    import rattler  # noqa: PLC0415
    from rattler.exceptions import GatewayError  # noqa: PLC0415

    channel = os.environ.get("SKYFLEET_CONDA_CHANNEL") or "conda-forge"
    try:
        with tempfile.TemporaryDirectory() as cache:
            gateway, wanted = rattler.Gateway(cache_dir=Path(cache)), [f"rclone=={VERSION}"]
            [records] = await gateway.query([channel], [rattler.Subdir(platform)], wanted, recursive=False)
    except GatewayError as error:
        raise SkyfleetError(f"Buckets need rclone, and {channel} cannot be reached: {error}") from None
    if not records:
        raise SkyfleetError(f"Buckets need rclone {VERSION}, and {channel} has none for {platform}.")
    return lock.Download(url=records[0].url, sha256=(records[0].sha256 or b"").hex())
