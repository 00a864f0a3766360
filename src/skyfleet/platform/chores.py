"""Periodic passes, each in a thread of its own."""

import math
import threading
import time
from collections.abc import Callable

import structlog

from skyfleet.platform.runtime import Runtime

LOOKS_PER_TURN = 12

# It returns the seconds until it is due again.
Chore = Callable[[Runtime], float]

log = structlog.get_logger()


def start(runtime: Runtime, *chores: Chore) -> None:
    for chore in chores:
        threading.Thread(target=_repeat, args=(chore, runtime), daemon=True).start()


def now_and_then(work: Callable[[Runtime], None]) -> Chore:
    """Once in `housekeeping_seconds`, by whichever replica comes first, and never during a start."""

    def take_turn(runtime: Runtime) -> float:
        every = runtime.settings.housekeeping_seconds
        time.sleep(every / LOOKS_PER_TURN)
        if runtime.redis.set(f"skyfleet:turn:{work.__name__}", "", nx=True, px=math.ceil(every * 1000)):
            work(runtime)
        return 0

    take_turn.__name__ = work.__name__
    return take_turn


def _repeat(chore: Chore, runtime: Runtime) -> None:
    pause = 0.0
    while True:
        try:
            pause = chore(runtime)
        except Exception as error:
            log.warning("chore_failed", chore=chore.__name__, error=str(error))
            pause = max(pause, 1)
        time.sleep(pause)
