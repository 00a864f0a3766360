"""Caps request bodies. Starlette's own limit answers in plain text, and every error of ours is a problem."""

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_JSON_BYTES = 8 * 2**20


class LimitBodies:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_JSON_BYTES:
                raise HTTPException(413, f"The request's body is over the limit of {MAX_JSON_BYTES:,} bytes.")
            return message

        # An upload is streamed to disk, under a limit of its own.
        is_upload = scope.get("method") == "PUT" and scope["path"].startswith("/v1/uploads/")
        await self._app(scope, receive if is_upload else receive_within_limit, send)
