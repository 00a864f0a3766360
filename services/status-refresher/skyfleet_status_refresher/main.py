import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import structlog

from skyfleet.platform import chores
from skyfleet.platform.runtime import Runtime
from skyfleet.platform.worker import run_worker
from skyfleet.platform.workflow import Workflow
from skyfleet.schemas.requests import RequestKind
from skyfleet.store.commands import STATUS_REFRESHER
from skyfleet_status_refresher import orphans
from skyfleet_status_refresher.refresh import refresh
from skyfleet_status_refresher.switchboard import Switchboard

RESIGN_SECONDS = 5

WORKFLOWS = {
    RequestKind.REFRESH: Workflow([refresh]),
    RequestKind.ORPHANS: Workflow([orphans.list_orphans]),
    RequestKind.ORPHANS_DELETE: Workflow([orphans.choose_orphans, orphans.delete_orphans]),
}


def serve() -> None:
    runtime = Runtime.for_service(STATUS_REFRESHER)
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(runtime.settings.worker_threads))
    switchboard = loop.create_task(Switchboard(runtime).run())
    # Celery needs the main thread for its signal handlers.
    thread = threading.Thread(target=_run_or_die, args=(loop, switchboard), daemon=True)
    thread.start()
    if not runtime.settings.is_standalone:  # one person's credentials are used only when they ask
        chores.start(runtime, chores.now_and_then(orphans.patrol))
    try:
        run_worker(runtime, STATUS_REFRESHER, WORKFLOWS)
    finally:
        loop.call_soon_threadsafe(switchboard.cancel)
        thread.join(RESIGN_SECONDS)


def _run_or_die(loop: asyncio.AbstractEventLoop, switchboard: asyncio.Task[None]) -> None:
    try:
        loop.run_until_complete(switchboard)
    except asyncio.CancelledError:
        pass
    except Exception:
        # A worker with no lines would look healthy and serve nobody.
        structlog.get_logger().exception("switchboard_crashed")
        os._exit(1)
