"""A service's Celery worker, with the periodic pass that makes up for lost messages."""

import ctypes
import gc
import platform
import threading
import time
import warnings
from collections.abc import Mapping
from datetime import timedelta
from uuid import UUID

import celery.signals
import structlog
from celery.exceptions import SecurityWarning

from skyfleet.platform.locks import Locks
from skyfleet.platform.runner import Runner
from skyfleet.platform.runtime import ADVANCE_TASK, Runtime
from skyfleet.platform.workflow import Workflow
from skyfleet.schemas.requests import RequestKind
from skyfleet.store import commands

M_ARENA_MAX = -8
PASS_EVERY = timedelta(seconds=1)
SHORTEST_PASS_SECONDS = 0.1
RESEND_AFTER = timedelta(seconds=2)
# While the queue has a backlog, an unfinished command's message is most likely still in it.
RESEND_BEHIND_BACKLOG_AFTER = timedelta(seconds=60)

log = structlog.get_logger()


def run_worker(runtime: Runtime, queue: str, workflows: Mapping[RequestKind, Workflow]) -> None:
    """Returns on SIGTERM, once the steps in hand have ended."""
    locks = Locks(runtime.redis, runtime.settings.lease_seconds)
    rescheduled = threading.Event()
    runner = Runner(runtime, queue, workflows, locks, rescheduled.set)

    @runtime.celery.task(name=ADVANCE_TASK)
    def advance(command_id: str) -> None:
        runner.advance(UUID(command_id))

    threading.Thread(target=locks.renew_forever, daemon=True).start()
    threading.Thread(target=_publish_forever, args=(runtime, queue, rescheduled), daemon=True).start()
    # With a receiver here, Celery leaves our logging alone.
    celery.signals.setup_logging.connect(lambda **_: None, weak=False)
    # Its warning about root is about pickled messages, and ours are JSON.
    warnings.simplefilter("ignore", SecurityWarning)
    if platform.libc_ver()[0] == "glibc":  # the threads take turns anyway, and each arena keeps what it frees
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
    gc.freeze()
    gc.set_threshold(20_000)  # a transaction alone makes the default 700 objects
    runtime.celery.Worker(
        queues=[queue],
        pool_cls="threads",
        concurrency=runtime.settings.worker_threads,
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()


def _publish_forever(runtime: Runtime, queue: str, rescheduled: threading.Event) -> None:
    while True:
        rescheduled.clear()
        next_due = None
        try:
            resend_after = RESEND_BEHIND_BACKLOG_AFTER if runtime.redis.llen(queue) else RESEND_AFTER
            with runtime.transaction() as session:
                next_due = commands.publish_due(session, queue, resend_after)
        except Exception as error:
            log.warning("publishing_pass_failed", error=str(error))
        time.sleep(SHORTEST_PASS_SECONDS)
        rescheduled.wait(min(next_due or PASS_EVERY, PASS_EVERY).total_seconds() - SHORTEST_PASS_SECONDS)
