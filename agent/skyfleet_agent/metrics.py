"""A day of samples of the node's use, kept in memory."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Collection, Sequence

from skyfleet_agent import gauges
from skyfleet_agent.peers import Peers
from skyfleet_proto import agent_pb2 as pb

USUAL_SECONDS = 15
SAMPLES = 24 * 3600 // USUAL_SECONDS
WORKER_SECONDS = 5


class History:
    def __init__(self, config: pb.AgentConfig, peers: Peers) -> None:
        self._config, self._peers = config, peers
        # Serialized, which takes a tenth of the memory.
        self._samples: deque[tuple[float, bytes]] = deque(maxlen=SAMPLES)
        self._indexes: dict[str, int] = {}

    async def sample_forever(self) -> None:
        is_container = self._config.is_container
        then, used_then = time.monotonic(), gauges.cpu_seconds(is_container)
        while True:
            await asyncio.sleep(self._config.metrics_seconds or USUAL_SECONDS)
            gpus = await gauges.gpus()
            self._indexes |= {
                name: gpu.index for uuid, gpu in gpus.items() for name in (uuid, str(gpu.index))
            }
            now, used = time.monotonic(), gauges.cpu_seconds(is_container)
            cpus, memory = max(used - used_then, 0) / (now - then), gauges.memory_gb(is_container)
            reading = pb.Reading(at=time.time(), cpus=cpus, memory_gb=memory, gpus=gpus.values())
            self._samples.append((now, reading.SerializeToString()))
            then, used_then = now, used

    async def gather(self, request: pb.MetricsRequest) -> pb.MetricsReply:
        members = self._peers.members
        reply = pb.MetricsReply(nodes=[self._own(request, members[0].gpus if members else request.gpus)])
        calls = [
            self._peers.stub(node).Metrics(
                pb.MetricsRequest(seconds=request.seconds, points=request.points, gpus=members[node].gpus),
                timeout=WORKER_SECONDS,
            )
            for node in self._peers.workers
        ]
        for answer in await asyncio.gather(*calls, return_exceptions=True):
            reply.nodes.extend(answer.nodes if isinstance(answer, pb.MetricsReply) else [])
        return reply

    def _own(self, request: pb.MetricsRequest, gpus: Collection[str]) -> pb.NodeMetrics:
        now, ours = time.monotonic(), {self._indexes[name] for name in gpus if name in self._indexes}
        start, width = now - request.seconds, request.seconds / max(request.points, 1)
        recent = (sample for sample in self._samples if sample[0] > start)
        readings = [
            _mean([pb.Reading.FromString(reading) for _, reading in together], ours)
            for _, together in itertools.groupby(recent, lambda sample: (sample[0] - start) // width)
        ]
        sampled = now - self._samples[0][0] if self._samples else 0
        return pb.NodeMetrics(node=self._config.node, readings=readings, sampled_seconds=sampled)


def _mean(readings: Sequence[pb.Reading], indexes: Collection[int]) -> pb.Reading:
    by_gpu = {
        index: [gpu for each in readings for gpu in each.gpus if gpu.index == index] for index in indexes
    }
    return pb.Reading(
        at=readings[0].at,
        cpus=sum(each.cpus for each in readings) / len(readings),
        memory_gb=sum(each.memory_gb for each in readings) / len(readings),
        gpus=[
            pb.GpuReading(
                index=index,
                percent=sum(gpu.percent for gpu in some) / len(some),
                memory_gb=sum(gpu.memory_gb for gpu in some) / len(some),
            )
            for index, some in sorted(by_gpu.items())
            if some
        ],
    )
