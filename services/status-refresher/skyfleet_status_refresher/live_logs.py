"""The bytes of a line's logs that have arrived and are not in segments yet."""

import asyncio
import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from skyfleet.schemas.jobs import STREAM_NAME
from skyfleet_proto.agent_pb2 import LogChunk, LogPosition
from skyfleet_proto.lines_pb2 import ReadLiveReply, ReadLiveRequest

MAX_WAIT_SECONDS = 30
REMEMBERED_JOBS = 64


class BrokenStreamError(Exception):
    """The agent sent something that would corrupt the log."""


@dataclass
class _Stream:
    # Everything before this offset is in segments.
    stored: int
    label: str = ""
    pending: bytearray = field(default_factory=bytearray)


class LiveLogs:
    def __init__(self) -> None:
        self._jobs: dict[int, dict[str, _Stream]] = {}
        # For a reader that saw its job running an instant before the job settled.
        self._just_settled: tuple[int, ...] = ()
        # Made by a reader, which few of thousands of lines have.
        self._changed: asyncio.Event | None = None
        self._is_closed = False

    def restart_from(self, stored: Iterable[LogPosition]) -> None:
        self._jobs = {}
        for position in stored:
            self._jobs.setdefault(position.job_id, {})[position.stream] = _Stream(position.offset)
        self._announce()

    def append(self, chunk: LogChunk) -> None:
        position = chunk.position
        if not re.fullmatch(STREAM_NAME, position.stream):
            raise BrokenStreamError(f"{position.stream[:40]!r} is not the name of a stream")
        stream = self._jobs.setdefault(position.job_id, {}).setdefault(position.stream, _Stream(0))
        if position.offset != stream.stored + len(stream.pending):
            raise BrokenStreamError(f"stream {position.stream} jumped to offset {position.offset}")
        if not stream.pending:  # they are kept in the order of their first pending byte
            self._jobs[position.job_id][position.stream] = self._jobs[position.job_id].pop(position.stream)
        stream.label = chunk.label
        stream.pending += chunk.data
        self._announce()

    def pending_bytes(self, job_id: int) -> int:
        return sum(len(stream.pending) for stream in self._jobs.get(job_id, {}).values())

    def streams_with_pending(self, job_id: int) -> int:
        return sum(bool(stream.pending) for stream in self._jobs.get(job_id, {}).values())

    def jobs_with_pending(self) -> list[int]:
        return [job_id for job_id in self._jobs if self.pending_bytes(job_id)]

    def pending_after(self, job_id: int, offsets: Mapping[str, int]) -> list[LogChunk]:
        chunks = []
        for name, stream in self._jobs.get(job_id, {}).items():
            offset = max(stream.stored, offsets.get(name, 0))
            if data := bytes(stream.pending[offset - stream.stored :]):
                position = LogPosition(job_id=job_id, stream=name, offset=offset)
                chunks.append(LogChunk(position=position, label=stream.label, data=data))
        return chunks

    def mark_stored(self, chunks: Iterable[LogChunk]) -> None:
        for chunk in chunks:
            stream = self._jobs[chunk.position.job_id][chunk.position.stream]
            del stream.pending[: len(chunk.data)]
            stream.stored += len(chunk.data)

    def settle(self, job_id: int) -> None:
        self._jobs.pop(job_id, None)
        self._just_settled = (job_id, *self._just_settled)[:REMEMBERED_JOBS]
        self._announce()

    def close(self) -> None:
        """Sends waiting readers back to the store, which knows who has the line now."""
        self._is_closed = True
        self._announce()

    async def read(self, request: ReadLiveRequest) -> ReadLiveReply:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(request.wait_seconds, MAX_WAIT_SECONDS)):
                while True:
                    streams = self._jobs.get(request.job_id, {}).items()
                    behind = any(stream.stored > request.offsets.get(name, 0) for name, stream in streams)
                    reply = ReadLiveReply(
                        chunks=self.pending_after(request.job_id, request.offsets),
                        read_store=behind or self._is_closed or request.job_id in self._just_settled,
                    )
                    if reply.chunks or reply.read_store:
                        return reply
                    self._changed = self._changed or asyncio.Event()
                    await self._changed.wait()
        return ReadLiveReply()

    def _announce(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None
