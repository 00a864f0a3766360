import asyncio
import contextlib
import gc
import signal
import tempfile
from collections.abc import Generator
from pathlib import Path

import uvicorn
from sqlalchemy.exc import SQLAlchemyError

from skyfleet.platform import chores, monitor
from skyfleet.platform.health import Health
from skyfleet.platform.runtime import Runtime
from skyfleet_serve_controller.balancer.config import DOOR
from skyfleet_serve_controller.balancer.steering import Steering

# For the requests in hand.
FINISHING_SECONDS = 45


class _DoorServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield  # it must outlast nginx


def serve() -> None:
    runtime = Runtime.for_service("balancer")
    # Not TMPDIR, which may be too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="skyfleet-", dir="/tmp") as folder:
        asyncio.run(_run(runtime, Path(folder)))


async def _run(runtime: Runtime, folder: Path) -> None:
    settings, loop = runtime.settings, asyncio.get_running_loop()
    steering, health, stopping = Steering(runtime, folder), Health(runtime, "balancer"), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)

    async def answer() -> None:
        if steering.is_ready:
            await asyncio.to_thread(health.answer)

    chores.start(runtime, lambda _: health.probe(lambda: asyncio.run_coroutine_threadsafe(answer(), loop)))
    monitor.serve(settings, health)
    options = {
        "log_config": None,
        "access_log": False,
        "lifespan": "off",
        "ws": "none",
        "proxy_headers": False,
    }
    door = _DoorServer(uvicorn.Config(steering.door, uds=str(folder / DOOR), **options))  # type: ignore[arg-type]
    gc.freeze()
    working = asyncio.gather(door.serve(), steering.run())
    working.add_done_callback(lambda _: stopping.set())
    await stopping.wait()
    health.draining.set()
    await asyncio.gather(asyncio.to_thread(health.announce), asyncio.sleep(settings.drain_seconds))
    await steering.nginx.end(1 if settings.is_standalone else FINISHING_SECONDS)
    if working.done():
        working.result()
    working.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await working
    with contextlib.suppress(SQLAlchemyError):
        steering.records.resign()
