"""Reads a job's logs for one client: stored segments first, then the live tail, with no gap or repeat."""

import asyncio
import functools
import random
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

from sqlalchemy.orm import Session

from skyfleet.nodes.line_owners import LineOwners
from skyfleet.platform.runtime import Runtime
from skyfleet.schemas.jobs import LogChunk
from skyfleet.store import jobs, leases
from skyfleet.store.tables import Job, LogSegment
from skyfleet_proto import agent_pb2

EVENT_BYTES = 256 * 1024
# Short after output, so that the client soon shows the unfinished line that it is holding.
LIVE_WAIT_SECONDS, QUIET_WAIT_SECONDS = 1, 10
NO_LINE_SECONDS = 0.5
# The net under the live tail, for a job that ends with no word from its agent. It is spread, since
# followers come back all at once after a restart.
RECHECK_SECONDS = 10

# Their own, so that no other request queues behind a crowd of followers.
_threads = ThreadPoolExecutor(2)


class LogReader:
    def __init__(self, runtime: Runtime, line_owners: LineOwners, job: Job, offsets: dict[str, int]) -> None:
        self._runtime = runtime
        self._line_owners = line_owners
        self._address: str | None = None
        self._last_segment = 0
        self.job = job
        # How much of each stream the client has, counting the last chunk yielded.
        self.offsets = offsets

    async def skip_to_last(self, lines: int) -> None:
        live = await self._live_snapshot()
        self.offsets = await self._runtime.with_blobs(self._offsets_of_last, lines, live)

    async def so_far(self) -> AsyncIterator[LogChunk]:
        live = await self._live_snapshot()
        ends = await self._runtime.in_transaction(lambda session: jobs.stored_offsets(session, self.job.id))
        async for chunk in self._stored(ends):
            yield chunk
        for chunk in self._unseen(live):
            yield chunk

    async def to_the_end(self) -> AsyncIterator[LogChunk | None]:
        """Yields None while the job is quiet."""
        patience = LIVE_WAIT_SECONDS
        while True:
            await self._runtime.in_transaction(self._reload, _threads)
            async for stored in self._stored():
                patience = LIVE_WAIT_SECONDS
                yield stored
            if self.job.status.is_final:
                return
            recheck_at = time.monotonic() + RECHECK_SECONDS * random.uniform(0.5, 1.5)
            while time.monotonic() < recheck_at:
                reply = await self._line_owners.read_live(*self._line, self.offsets, patience)
                if reply is None:
                    yield None
                    await asyncio.sleep(NO_LINE_SECONDS)
                if reply is None or reply.read_store:
                    break
                patience = LIVE_WAIT_SECONDS if reply.chunks else QUIET_WAIT_SECONDS
                for chunk in self._unseen(map(_from_owner, reply.chunks)) if reply.chunks else [None]:
                    yield chunk

    @property
    def _line(self) -> tuple[str | None, UUID, int]:
        return self._address, self.job.cluster_id, self.job.number

    def _reload(self, session: Session) -> None:
        self.job = session.get_one(Job, self.job.id)
        self._address = leases.line_address(session, self.job.cluster_id)

    async def _live_snapshot(self) -> list[LogChunk]:
        """Taken before the segments are read, so that bytes which move in between are seen in both."""
        await self._runtime.in_transaction(self._reload, _threads)
        reply = None if self.job.settled else await self._line_owners.read_live(*self._line, {}, 0)
        return [_from_owner(chunk) for chunk in reply.chunks] if reply else []

    async def _stored(self, ends: dict[str, int] | None = None) -> AsyncIterator[LogChunk]:
        while True:
            query = functools.partial(jobs.segments_after, job_id=self.job.id, seq=self._last_segment)
            segments = await self._runtime.in_transaction(query, _threads)
            for segment in segments:
                if ends is not None and segment.offset >= ends.get(segment.stream, 0):
                    return
                self._last_segment = segment.seq
                if segment.offset + segment.size > self.offsets.get(segment.stream, 0):
                    for chunk in self._unseen([await self._runtime.with_blobs(self._load, segment)]):
                        yield chunk
            if len(segments) < jobs.SEGMENTS_PER_QUERY:
                return

    def _unseen(self, chunks: Iterable[LogChunk]) -> Iterator[LogChunk]:
        for chunk in chunks:
            while 0 <= (skip := self.offsets.get(chunk.stream, 0) - chunk.offset) < len(chunk.data):
                data = chunk.data[skip : skip + EVENT_BYTES]
                self.offsets[chunk.stream] = chunk.offset + skip + len(data)
                yield chunk.model_copy(update={"offset": chunk.offset + skip, "data": data})

    def _load(self, segment: LogSegment) -> LogChunk:
        with self._runtime.blobs.open(segment.blob_key) as blob:
            return LogChunk(
                stream=segment.stream, label=segment.label, offset=segment.offset, data=blob.read()
            )

    def _offsets_of_last(self, lines: int, live: list[LogChunk]) -> dict[str, int]:
        """Walks back from the end, moving a stream's offset to each line's start until there are enough."""
        with self._runtime.transaction() as session:
            offsets = jobs.stored_offsets(session, self.job.id)
        for chunk in live:
            offsets[chunk.stream] = max(offsets.get(chunk.stream, 0), chunk.offset + len(chunk.data))
        for chunk in self._newest_first(live):
            while lines and (unread := offsets.get(chunk.stream, 0) - chunk.offset) > 0:
                # The byte just before the offset ends the line that is being looked for.
                start = chunk.data.rfind(b"\n", 0, unread - 1) + 1
                if not start and chunk.offset:
                    break
                offsets[chunk.stream] = chunk.offset + start
                lines -= 1
            if not lines:
                break
        return offsets

    def _newest_first(self, live: list[LogChunk]) -> Iterator[LogChunk]:
        yield from reversed(live)
        before = None
        while True:
            with self._runtime.transaction() as session:
                segments = jobs.segments_before(session, self.job.id, before)
            if not segments:
                return
            yield from map(self._load, segments)
            before = segments[-1].seq


def _from_owner(chunk: agent_pb2.LogChunk) -> LogChunk:
    return LogChunk(
        stream=chunk.position.stream, label=chunk.label, offset=chunk.position.offset, data=chunk.data
    )
