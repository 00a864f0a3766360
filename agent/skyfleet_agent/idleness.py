"""How long the cluster has been idle, and when it should end itself."""

import contextlib
import time
from collections.abc import Iterator

from skyfleet_agent.changes import Changes, wait_at_most
from skyfleet_agent.queue import JobQueue
from skyfleet_agent.state import State
from skyfleet_proto.agent_pb2 import AgentConfig, AutostopRequest


class Idleness:
    def __init__(self, config: AgentConfig, state: State, queue: JobQueue, changes: Changes) -> None:
        self._config = config
        self._state = state
        self._queue = queue
        self._changes = changes
        self._policy = AutostopRequest.FromString(state.fact("autostop"))
        self._touched_at = time.time()
        self._sessions = 0

    @property
    def event(self) -> str:
        return "down" if self._policy.down else "stop"

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        """A user is logged in, on any node."""
        self._sessions += 1
        self._changes.announce()
        try:
            yield
        finally:
            self._sessions -= 1
            if not self._policy.ignore_sessions:
                self.touch()

    def set_policy(self, policy: AutostopRequest) -> None:
        self._state.set_fact("autostop", policy.SerializeToString())
        self._policy = policy
        self.touch()

    def touch(self) -> None:
        self._touched_at = time.time()
        self._changes.announce()

    @property
    def idle_since(self) -> float | None:
        if self._sessions and not self._policy.ignore_sessions:
            return None
        if self._policy.ignore_jobs:
            return self._touched_at
        return None if self._queue.busy else max(self._touched_at, self._queue.last_finished_at)

    @property
    def due_at(self) -> float | None:
        since = self.idle_since
        if since is None or not self._policy.HasField("idle_seconds"):
            return None
        return since + self._policy.idle_seconds

    @property
    def is_due(self) -> bool:
        """Not while a finished job's result or logs are still on their way."""
        due_at = self.due_at
        unsent = any(job.finished for job in self._queue.jobs.values())
        return due_at is not None and due_at <= time.time() and not unsent

    async def wait_until_abandoned(self) -> None:
        """Returns when autostop is long due and the control plane has not come to do it."""
        while True:
            changed = self._changes.upcoming()
            due_at = self.due_at
            if due_at is None:
                await changed.wait()
                continue
            unsent = bool(self._queue.jobs)
            grace = (
                self._config.unacknowledged_grace_seconds
                if unsent
                else self._config.autostop_patience_seconds
            )
            now = time.time()
            if now >= due_at + grace:
                return
            await wait_at_most(changed, (due_at if now < due_at else due_at + grace) - now)
            if now < due_at <= time.time():
                self._changes.announce()
