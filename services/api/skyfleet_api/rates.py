"""How fast each caller may ask, and how many requests they may keep open, at this replica."""

import contextlib
import time
from collections import Counter, OrderedDict
from collections.abc import Iterator

BURST_SECONDS = 10
REMEMBERED = 100_000


class Rates:
    def __init__(self, per_second: float, most_open: int) -> None:
        self._per_second, self._most_open = per_second, most_open
        # When each will have paid off what they have asked so far.
        self._clear_at: OrderedDict[str, float] = OrderedDict()
        self._open: Counter[str] = Counter()

    def excess(self, caller: str) -> str | None:
        """Counts the request, or says which limit it is over."""
        now = time.monotonic()
        clear_at = max(self._clear_at.get(caller, now), now)
        if clear_at - now >= BURST_SECONDS:
            return f"Too many requests: the limit is {self._per_second:g} a second."
        if self._open[caller] >= self._most_open:
            return f"Too many requests are open: the limit is {self._most_open:,}."
        self._clear_at[caller] = clear_at + 1 / self._per_second
        self._clear_at.move_to_end(caller)
        if len(self._clear_at) > REMEMBERED:
            self._clear_at.popitem(last=False)
        return None

    @contextlib.contextmanager
    def counting_as_open(self, caller: str) -> Iterator[None]:
        self._open[caller] += 1
        try:
            yield
        finally:
            self._open[caller] -= 1
            if not self._open[caller]:
                del self._open[caller]
