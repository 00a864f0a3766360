"""Keeps hold of everything that a job starts, daemons included."""

import contextlib
import ctypes
import os
import sys

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """A process that outlives its parent becomes our child, so `setsid` and `nohup` do not hide it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_descendants(group: int, signal_number: int) -> None:
    import psutil  # noqa: PLC0415 - most runs are never signalled, and each would wait for the import

    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.send_signal(signal_number)
    if sys.platform != "linux":
        # Orphans are not adopted here, but most stay in the shell's group.
        with contextlib.suppress(OSError):
            os.killpg(group, signal_number)
