"""Server-sent events."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi.responses import StreamingResponse
from fastapi.sse import format_sse_event
from pydantic import BaseModel

MEDIA_TYPE = "text/event-stream"
_EVENT = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in ("event", "data", "id")},
    "required": ["event", "data"],
}
RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {MEDIA_TYPE: {"schema": _EVENT}}}}

# Lets a client tell a quiet stream from a dead connection.
IDLE = format_sse_event(event="idle", data_str="{}")


def event(name: str, data: BaseModel, cursor: str | None = None) -> bytes:
    return format_sse_event(event=name, data_str=data.model_dump_json(), id=cursor)


def mark(name: str, cursor: str) -> bytes:
    return format_sse_event(event=name, data_str="{}", id=cursor)


def respond(events: AsyncIterator[bytes]) -> StreamingResponse:
    return StreamingResponse(
        events, media_type=MEDIA_TYPE, headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    )
