"""EC2's two minutes' notice that a spot machine will be taken. It is not always given."""

import asyncio
import contextlib
import http.client
import os
from urllib.parse import urlsplit

POLL_SECONDS, CALL_SECONDS = 5, 2


async def wait_for_notice(metadata_url: str) -> None:
    metadata_url = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") or metadata_url  # as in AWS's SDKs
    while not await asyncio.to_thread(_is_given, urlsplit(metadata_url).netloc):
        await asyncio.sleep(POLL_SECONDS)


def _is_given(address: str) -> bool:
    def ask(method: str, path: str, headers: dict[str, str]) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection(address, timeout=CALL_SECONDS)) as connection:
            connection.request(method, f"/latest/{path}", headers=headers)
            reply = connection.getresponse()
            return reply.status, reply.read(4096)

    with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
        _, token = ask("PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
        return (
            ask("GET", "meta-data/spot/instance-action", {"X-aws-ec2-metadata-token": token.decode()})[0]
            == 200
        )
    return False
