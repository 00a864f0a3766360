"""Lets any number of tasks wait for "something changed"."""

import asyncio
import contextlib


class Changes:
    def __init__(self) -> None:
        self._next = asyncio.Event()

    def upcoming(self) -> asyncio.Event:
        """Take this before reading the state, and wait on it after, to miss nothing in between."""
        return self._next

    def announce(self) -> None:
        self._next.set()
        self._next = asyncio.Event()


async def wait_at_most(event: asyncio.Event, seconds: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
