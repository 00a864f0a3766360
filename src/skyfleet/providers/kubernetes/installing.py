"""Puts the node runtime into running pods through exec, which needs no registry and no route out."""

import asyncio
import contextlib
import json
from collections import defaultdict
from collections.abc import Mapping

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from skyfleet.bundle.bundles import INSTALL_SCRIPT, Bundles, current_build, top_layer
from skyfleet.config.pods import TASK_CONTAINER
from skyfleet.errors import TransientError
from skyfleet.lifecycle.reports import as_text
from skyfleet.providers.errors import DeniedError
from skyfleet.providers.kubernetes.api import Api, MissingError
from skyfleet.providers.kubernetes.naming import RUNTIME_FOLDER
from skyfleet.providers.kubernetes.streams import FRAME_BYTES, open_stream

AT_ONCE = 16
SILENT_SECONDS, LONGEST_SECONDS = 120, 600
KEPT_BYTES = 4096
UNFIT_IMAGE = "3"
_STDIN, _STDOUT, _STDERR, _STATUS = range(4)


def install(api: Api, bundles: Bundles, configs: Mapping[str, bytes | None]) -> None:
    """Takes each pod's path and its agent's config, or None to keep the one it has."""

    async def install_all() -> list[BaseException | None]:
        turns = asyncio.Semaphore(AT_ONCE)

        async def in_turn(path: str) -> None:
            async with turns, asyncio.timeout(LONGEST_SECONDS):
                await _install(api, bundles, path, configs[path])

        return await asyncio.gather(*map(in_turn, configs), return_exceptions=True)

    for failure in filter(None, asyncio.run(install_all())):
        if isinstance(failure, MissingError):
            raise TransientError(str(failure))  # the next look at the pod will say what became of it
        if isinstance(failure, TimeoutError):
            raise DeniedError(f"A pod did not take in the agent within {LONGEST_SECONDS // 60} minutes.")
        raise failure


async def _install(api: Api, bundles: Bundles, path: str, config: bytes | None) -> None:
    command = ["sh", "-c", INSTALL_SCRIPT, "skyfleet-install", RUNTIME_FOLDER, current_build()]
    query = [("container", TASK_CONTAINER), *((name, "true") for name in ("stdin", "stdout", "stderr"))]
    said: defaultdict[int, bytes] = defaultdict(bytes)
    sent = False
    async with open_stream(api, f"{path}/exec", query + [("command", word) for word in command]) as stream:
        with contextlib.suppress(ConnectionClosed):
            while True:
                frame = await asyncio.wait_for(stream.recv(decode=False), SILENT_SECONDS)
                if frame:
                    said[frame[0]] = (said[frame[0]] + frame[1:])[:KEPT_BYTES]
                if said[_STATUS]:
                    break
                if not sent and b"\n" in said[_STDOUT] and not said[_STDOUT].startswith(b"current"):
                    sent = True
                    with contextlib.suppress(ConnectionClosed):  # then the status says why
                        await _send(stream, bundles, as_text(said[_STDOUT].decode(errors="replace")), config)
    _check(said[_STATUS], as_text(said[_STDERR].decode(errors="replace")))


async def _send(stream: ClientConnection, bundles: Bundles, architecture: str, config: bytes | None) -> None:
    base, top = await asyncio.to_thread(bundles.base, architecture), top_layer(config)

    async def send(data: bytes) -> None:
        await asyncio.wait_for(stream.send(bytes([_STDIN]) + data), SILENT_SECONDS)

    # This version of the protocol cannot close standard input, so the size goes first.
    await send(b"%d\n" % (base.stat().st_size + len(top)))
    with base.open("rb") as file:
        while data := file.read(FRAME_BYTES):
            await send(data)
    await send(top)


def _check(status: bytes, complaint: str) -> None:
    outcome = {}
    with contextlib.suppress(ValueError):
        outcome = json.loads(status)
    if outcome.get("status") == "Success":
        return
    if any(cause.get("message") == UNFIT_IMAGE for cause in outcome.get("details", {}).get("causes", [])):
        raise DeniedError(f"The image cannot run Skyfleet's agent: {complaint}.")
    why = complaint or as_text(outcome.get("message", "the connection broke"))
    raise TransientError(f"could not put the agent in the pod: {why}")
