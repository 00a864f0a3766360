"""The log and the memory limit of the container that a node is."""

import contextlib
import sys
from pathlib import Path

# In cgroup v2, and in v1.
_MEMORY_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


def echo(data: bytes) -> None:
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def oom_kills() -> int:
    for path in _MEMORY_EVENTS:
        with contextlib.suppress(OSError, ValueError):
            words = Path(path).read_text().split()
            return int(words[words.index("oom_kill") + 1])
    return 0
