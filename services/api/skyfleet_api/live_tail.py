"""Asks the owner of a cluster's line for log bytes that are not in segments yet."""

import functools
from collections.abc import Mapping
from uuid import UUID

import grpc

from skyfleet.nodes.channels import dial_async
from skyfleet.platform.runtime import Runtime
from skyfleet.platform.trust import Trust
from skyfleet_proto.conventions import CLUSTER_HEADER
from skyfleet_proto.lines_pb2 import ReadLiveReply, ReadLiveRequest
from skyfleet_proto.lines_pb2_grpc import LinesStub

SLACK_SECONDS = 3


class LiveTail:
    def __init__(self, runtime: Runtime) -> None:
        trust = Trust.open(runtime.sealer, runtime.deployment.sealed_trust)
        self._stub = functools.lru_cache(maxsize=64)(lambda address: LinesStub(dial_async(address, trust)))

    async def read(
        self,
        address: str | None,
        cluster_id: UUID,
        job_id: int,
        offsets: Mapping[str, int],
        wait_seconds: float,
    ) -> ReadLiveReply | None:
        """None if nobody holds an open line just now."""
        if address is None:
            return None
        request = ReadLiveRequest(job_id=job_id, offsets=offsets, wait_seconds=wait_seconds)
        try:
            headers = ((CLUSTER_HEADER, str(cluster_id)),)
            return await self._stub(address).ReadLive(
                request, metadata=headers, timeout=wait_seconds + SLACK_SECONDS
            )
        except grpc.aio.AioRpcError:
            return None
