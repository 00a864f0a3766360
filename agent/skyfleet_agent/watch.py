"""The stream that keeps the control plane up to date. It sends state, so a reconnection loses nothing."""

from collections.abc import AsyncIterator, Callable, Iterator

from skyfleet_agent.changes import Changes
from skyfleet_agent.environment import log_label
from skyfleet_agent.layout import Layout
from skyfleet_agent.peers import Peers
from skyfleet_agent.queue import JobQueue
from skyfleet_agent.state import Job
from skyfleet_proto.agent_pb2 import LogChunk, LogPosition, Report, WatchEvent, WatchRequest
from skyfleet_proto.conventions import CHUNK_BYTES


class Watch:
    def __init__(self, request: WatchRequest, layout: Layout, queue: JobQueue, peers: Peers) -> None:
        self._layout = layout
        self._queue = queue
        self._peers = peers
        self._offsets = {(position.job_id, position.stream): position.offset for position in request.resume}
        self._sent_states: dict[int, bytes] = {}

    async def events(self, changes: Changes, report: Callable[[], Report]) -> AsyncIterator[WatchEvent]:
        sent_report = None
        while True:
            changed = changes.upcoming()
            if (current := report()) != sent_report:
                sent_report = current
                yield WatchEvent(report=current)
            quiet = True
            for job in list(self._queue.jobs.values()):
                for event in self._news_of(job):
                    quiet = False
                    yield event
            self._forget_acknowledged()
            if quiet:
                await changed.wait()

    def _news_of(self, job: Job) -> Iterator[WatchEvent]:
        """At most a chunk for each stream, so that one loud job does not hold up the others."""
        finished, state = job.finished, job.state.SerializeToString()
        is_new = state != self._sent_states.get(job.spec.id)
        if is_new and not finished:
            self._sent_states[job.spec.id] = state
            yield WatchEvent(job=job.state)
        drained = True
        for chunk in self._next_chunks(job):
            drained = False
            yield WatchEvent(log=chunk)
        if is_new and finished and drained:
            self._sent_states[job.spec.id] = state
            yield WatchEvent(job=job.state)

    def _next_chunks(self, job: Job) -> Iterator[LogChunk]:
        setup_is_behind = False
        for run in list(job.state.runs):
            if not (run.pid or run.HasField("exit_code")) or (setup_is_behind and not run.is_setup):
                continue
            offset = self._offsets.get((job.spec.id, run.stream), 0)
            if data := self._layout.read_log(job.spec.id, run.stream, offset, CHUNK_BYTES):
                self._offsets[job.spec.id, run.stream] = offset + len(data)
                setup_is_behind |= run.is_setup
                yield LogChunk(
                    position=LogPosition(job_id=job.spec.id, stream=run.stream, offset=offset),
                    label=log_label(job.spec, run, self._peers.members),
                    data=data,
                )

    def _forget_acknowledged(self) -> None:
        if gone := self._sent_states.keys() - self._queue.jobs.keys():
            self._sent_states = {key: value for key, value in self._sent_states.items() if key not in gone}
            self._offsets = {key: value for key, value in self._offsets.items() if key[0] not in gone}
