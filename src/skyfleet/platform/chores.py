"""Periodic passes, each in a thread of its own."""

import threading
import time
from collections.abc import Callable

import structlog

from skyfleet.platform.runtime import Runtime

# It returns the seconds until it is due again.
Chore = Callable[[Runtime], float]

log = structlog.get_logger()


def start(runtime: Runtime, *chores: Chore) -> None:
    for chore in chores:
        threading.Thread(target=_repeat, args=(chore, runtime), daemon=True).start()


def _repeat(chore: Chore, runtime: Runtime) -> None:
    pause = 0.0
    while True:
        try:
            pause = chore(runtime)
        except Exception as error:
            log.warning("chore_failed", chore=chore.__name__, error=str(error))
            pause = max(pause, 1)
        time.sleep(pause)
