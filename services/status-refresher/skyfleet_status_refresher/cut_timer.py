"""When a line's pending output is old enough to be stored."""

import asyncio
from collections.abc import Callable

# The age grows while a log trickles, or a week of training would make 300,000 segments. The node has those
# bytes too, and they are stored at once if it goes.
SEGMENT_SECONDS, LONGEST_SEGMENT_SECONDS, SEGMENT_GROWTH = 2, 300, 8


class CutTimer:
    """A timer, since a waiting task for each of thousands of lines would take 4 KB more."""

    def __init__(self, cut: Callable[[], object]) -> None:
        self._cut = cut
        self._trickle_seconds = SEGMENT_SECONDS
        self._pending_since = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def note_output(self, is_trickle: bool) -> None:
        loop = asyncio.get_running_loop()
        if self._timer is None:
            self._pending_since = loop.time()
        due = self._pending_since + (self._trickle_seconds if is_trickle else SEGMENT_SECONDS)
        if self._timer is None or due < self._timer.when():
            self.close()
            self._timer = loop.call_at(due, self._ring)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _ring(self) -> None:
        self._timer = None
        self._trickle_seconds = min(self._trickle_seconds * SEGMENT_GROWTH, LONGEST_SEGMENT_SECONDS)
        self._cut()
