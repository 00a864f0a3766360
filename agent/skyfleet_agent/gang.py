"""Takes one script of a job through all of its nodes: together, and stopping at the first failure."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterable, Callable

import grpc

from skyfleet_agent import environment
from skyfleet_agent.layout import Layout
from skyfleet_agent.peers import RETRY_SECONDS, Peers
from skyfleet_agent.runs import LOST, Runs
from skyfleet_agent.state import Job
from skyfleet_proto import agent_pb2
from skyfleet_proto.agent_pb2 import ExecuteRequest, JobStatus, KillRequest, Run, RunEvent, RunId

KILL_CALL_SECONDS = 10


class Gang:
    def __init__(
        self,
        job: Job,
        layout: Layout,
        runs: Runs,
        peers: Peers,
        on_progress: Callable[[], None],
        on_output: Callable[[], None],
    ) -> None:
        self._job = job
        self._layout = layout
        self._local = runs
        self._peers = peers
        self._on_progress = on_progress
        self._on_output = on_output
        self._is_setup = job.state.status == agent_pb2.SETTING_UP
        self._runs = [run for run in job.state.runs if run.is_setup == self._is_setup]
        self._ending = asyncio.Event()

    async def run(self) -> None:
        """Returns when every run has ended. Safe to call again on the same job after a restart."""
        if self._job.state.verdict:
            self._ending.set()
        async with asyncio.TaskGroup() as group:
            killer = group.create_task(self._kill_when_ending())
            await asyncio.gather(*(self._follow(rank) for rank in range(len(self._runs))))
            if not self._ending.is_set():
                killer.cancel()

    def end(self, verdict: "JobStatus.ValueType", reason: str) -> None:
        """The first verdict stands."""
        if not self._job.state.verdict:
            self._job.state.verdict = verdict
            self._job.state.reason = reason
            self._on_progress()
            self._ending.set()

    async def _follow(self, rank: int) -> None:
        run = self._runs[rank]
        while not run.HasField("exit_code"):
            if self._peers.members[run.node].lost:
                self._record_exit(run, LOST)
                return
            try:
                async for event in self._events(rank):
                    self._record(run, event)
            except grpc.aio.AioRpcError:
                await asyncio.sleep(RETRY_SECONDS)  # unreachable is not dead
            except OSError:
                self._record_exit(run, LOST)

    def _events(self, rank: int) -> AsyncIterable[RunEvent]:
        spec, run = self._job.spec, self._runs[rank]
        request = ExecuteRequest(
            run=RunId(job_id=spec.id, stream=run.stream),
            script=spec.setup if run.is_setup else spec.run,
            envs=environment.variables(spec, self._runs, rank, self._peers.members),
            masked=spec.secrets.values(),
            attach_only=self._ending.is_set(),
            port=None if run.is_setup or run.node else spec.port,
        )
        if run.node == 0:
            return self._local.execute(request)
        copy = self._layout.prepare_log(spec.id, run.stream)
        request.offset = copy.stat().st_size if copy.exists() else 0
        return self._peers.stub(run.node).Execute(request)

    def _record(self, run: Run, event: RunEvent) -> None:
        if event.pid != run.pid:
            run.pid = event.pid
            self._on_progress()
        if event.data:
            path = self._layout.log(self._job.spec.id, run.stream)
            with (
                contextlib.suppress(OSError),
                path.open("ab") as copy,
            ):  # a full disk costs output, not the job
                copy.write(event.data)
        self._on_output()
        if event.HasField("exit_code"):
            run.out_of_memory = event.out_of_memory
            self._record_exit(run, event.exit_code)

    def _record_exit(self, run: Run, exit_code: int) -> None:
        run.exit_code = exit_code
        node = environment.node_name(run.node)
        if exit_code == LOST:
            self.end(agent_pb2.FAILED_DRIVER, f"lost track of the job on {node}")
        elif exit_code and run.is_setup:
            self.end(agent_pb2.FAILED_SETUP, f"setup exited with {_explained(run)} on {node}")
        elif exit_code:
            self.end(agent_pb2.FAILED, f"run exited with {_explained(run)} on {node}")
        self._on_progress()

    async def _kill_when_ending(self) -> None:
        await self._ending.wait()
        await asyncio.gather(*(self._kill(run) for run in self._runs))

    async def _kill(self, run: Run) -> None:
        request = KillRequest(
            run=RunId(job_id=self._job.spec.id, stream=run.stream),
            force=self._job.state.verdict != agent_pb2.CANCELLED,
        )
        if run.node == 0:
            await self._local.kill(request)
            return
        while not self._peers.members[run.node].lost:
            try:
                await self._peers.stub(run.node).Kill(request, timeout=KILL_CALL_SECONDS)
                return
            except grpc.aio.AioRpcError:
                await asyncio.sleep(RETRY_SECONDS)


def _explained(run: Run) -> str:
    killed_by = {128 + number: number.name for number in signal.Signals}.get(run.exit_code)
    cause = "out of memory" if run.out_of_memory else killed_by
    return f"{run.exit_code} ({cause})" if cause else str(run.exit_code)
