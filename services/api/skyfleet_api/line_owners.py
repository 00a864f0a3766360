"""Channels to the status-refreshers, which hold the lines to clusters."""

import functools
from collections.abc import Mapping
from uuid import UUID

import grpc

from skyfleet.nodes.channels import dial_async
from skyfleet.platform.runtime import Runtime
from skyfleet.platform.trust import Trust
from skyfleet_proto.agent_pb2 import TunnelFrame
from skyfleet_proto.agent_pb2_grpc import AgentStub
from skyfleet_proto.conventions import CLUSTER_HEADER
from skyfleet_proto.lines_pb2 import ReadLiveReply, ReadLiveRequest
from skyfleet_proto.lines_pb2_grpc import LinesStub

SLACK_SECONDS = 3


class LineOwners:
    def __init__(self, runtime: Runtime) -> None:
        trust = Trust.open(runtime.sealer, runtime.deployment.sealed_trust)
        self._channel = functools.lru_cache(maxsize=64)(lambda address: dial_async(address, trust))

    async def read_live(
        self,
        address: str | None,
        cluster_id: UUID,
        job_id: int,
        offsets: Mapping[str, int],
        wait_seconds: float,
    ) -> ReadLiveReply | None:
        """Log bytes that are not in segments yet, or None if nobody holds an open line just now."""
        if address is None:
            return None
        request = ReadLiveRequest(job_id=job_id, offsets=offsets, wait_seconds=wait_seconds)
        try:
            return await LinesStub(self._channel(address)).ReadLive(
                request, metadata=((CLUSTER_HEADER, str(cluster_id)),), timeout=wait_seconds + SLACK_SECONDS
            )
        except grpc.aio.AioRpcError:
            return None

    def tunnel(self, address: str, cluster_id: UUID) -> "grpc.aio.StreamStreamCall[TunnelFrame, TunnelFrame]":
        return AgentStub(self._channel(address)).Tunnel(metadata=((CLUSTER_HEADER, str(cluster_id)),))
