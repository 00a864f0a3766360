"""Redis locks that are renewed for as long as their holder lives.

They keep workers from racing. They prove nothing, so every write is also fenced in Postgres.
"""

import contextlib
import time
from collections.abc import Iterator

import redis
from redis.lock import Lock


class Locks:
    def __init__(self, client: redis.Redis, lease_seconds: float) -> None:
        self._client = client
        self._lease_seconds = lease_seconds
        self._held: set[Lock] = set()

    @contextlib.contextmanager
    def try_holding(self, name: str) -> Iterator[bool]:
        lock = self._client.lock(_key(name), timeout=self._lease_seconds, thread_local=False)
        if not lock.acquire(blocking=False):
            yield False
            return
        self._held.add(lock)
        try:
            yield True
        finally:
            self._held.discard(lock)
            with contextlib.suppress(redis.RedisError):  # it expired, or Redis was flushed
                lock.release()

    def is_held(self, name: str) -> bool:
        return bool(self._client.exists(_key(name)))

    def renew_forever(self) -> None:
        while True:
            time.sleep(self._lease_seconds / 4)
            for lock in self._held.copy():
                with contextlib.suppress(redis.RedisError):
                    lock.reacquire()


def _key(name: str) -> str:
    return f"skyfleet:lock:{name}"
