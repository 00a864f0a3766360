"""Ends the event streams and tunnels of a caller whose rights have changed, and all of them at shutdown."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skyfleet.platform.wakeups import Wakeups
from skyfleet.store import identity
from skyfleet.store.identity import Principal
from skyfleet_api import sse

RECHECK_SECONDS = 5
POLICY_VIOLATION, SERVICE_RESTART = 1008, 1012

Identify = Callable[[], Principal | None]

log = structlog.get_logger()


@dataclass
class _Holder:
    identify: Identify
    deadlines: set[asyncio.Timeout] = field(default_factory=set)

    def end_streams(self) -> None:
        for deadline in [each for each in self.deadlines if each.when() is None]:
            deadline.reschedule(0)


class OpenStreams:
    def __init__(self) -> None:
        self._holders: dict[Principal, _Holder] = {}
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        for holder in self._holders.values():
            holder.end_streams()

    async def serve(
        self, app: ASGIApp, who: Principal, identify: Identify, scope: Scope, receive: Receive, send: Send
    ) -> None:
        deadline, is_stream = asyncio.timeout(None), False

        async def send_and_notice(message: Message) -> None:
            nonlocal is_stream
            if _opens_a_stream(message):
                is_stream = True
                self._holders.setdefault(who, _Holder(identify)).deadlines.add(deadline)
            await send(message)
            if is_stream and self._is_closed:
                self.close()

        try:
            async with deadline:
                await app(scope, receive, send_and_notice)
        except TimeoutError:
            if not deadline.expired():
                raise
            with contextlib.suppress(OSError, RuntimeError):  # it has just ended by itself
                await send(_ending(scope, self._is_closed))
        finally:
            if is_stream:
                self._holders[who].deadlines.discard(deadline)
                if not self._holders[who].deadlines:
                    del self._holders[who]

    async def recheck_forever(self, wakeups: Wakeups) -> None:
        with wakeups.subscribe(identity.TOPIC) as subscription:
            while True:
                await subscription.wait(RECHECK_SECONDS)
                try:
                    for who, holder in list(self._holders.items()):
                        if await asyncio.to_thread(holder.identify) != who:
                            holder.end_streams()
                except Exception as error:
                    log.warning("streams_not_rechecked", error=repr(error))


def _opens_a_stream(message: Message) -> bool:
    if message["type"] != "http.response.start":
        return bool(message["type"] == "websocket.accept")
    return bool(dict(message["headers"]).get(b"content-type", b"").startswith(sse.MEDIA_TYPE.encode()))


def _ending(scope: Scope, is_shutdown: bool) -> Message:
    if scope["type"] == "http":
        return {"type": "http.response.body"}
    if is_shutdown:
        return {"type": "websocket.close", "code": SERVICE_RESTART, "reason": "the server is restarting"}
    return {"type": "websocket.close", "code": POLICY_VIOLATION, "reason": "your access has changed"}
