"""What replicas tell the fleet through Redis. A notice lapses unless it is posted again."""

import contextlib
import json
import math
from typing import Any

import redis

from skyfleet.platform.runtime import Runtime

HEALTHY, ORPHANS = "healthy", "orphans"


def post(runtime: Runtime, kind: str, subject: str, value: Any, seconds: float) -> None:
    """An empty value takes it down."""
    key = f"skyfleet:notice:{kind}:{subject}"
    with contextlib.suppress(redis.RedisError):
        if value:
            runtime.redis.set(key, json.dumps(value), px=math.ceil(seconds * 1000))
        else:
            runtime.redis.delete(key)


def read(runtime: Runtime, kind: str) -> list[Any]:
    keys = set(runtime.redis.scan_iter(f"skyfleet:notice:{kind}:*", count=1000))
    return [json.loads(value) for value in runtime.redis.mget(keys) if value] if keys else []
