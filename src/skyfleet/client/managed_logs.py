"""A managed job's output, across its tasks and attempts, in the order in which they ran."""

import contextlib
import functools
import io
import queue
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from skyfleet.client import job_logs
from skyfleet.client.api import Client
from skyfleet.errors import SkyfleetError
from skyfleet.schemas.jobs import LogChunk
from skyfleet.schemas.managed import EventKind, JobEvent, ManagedJob

CHUNKS_AHEAD = 16

_Item = LogChunk | JobEvent | ManagedJob | None


def output(
    client: Client, job: ManagedJob, task: int | None, follow: bool, tail: int, latest_only: bool
) -> Iterator[bytes | JobEvent | ManagedJob]:
    """Labelled output, events, and the job as it changes. `tail` counts for each attempt."""
    latest = {a.task: a.number for a in client.job_attempts(job.id) if a.started_at} if latest_only else {}
    shown = io.BytesIO()
    printer = job_logs.LogPrinter(shown, raw=False)
    for item in _Reader(client, job, task, follow, tail, latest).items():
        if isinstance(item, JobEvent) or (isinstance(item, ManagedJob) and item.ended_at):
            printer.close()
        else:
            printer.write(item if isinstance(item, LogChunk) else None)
        if shown.tell():
            yield shown.getvalue()
            shown.seek(0)
            shown.truncate()
        if isinstance(item, JobEvent | ManagedJob):
            yield item
    printer.close()
    yield shown.getvalue()


def describe(event: JobEvent, job: ManagedJob) -> str:
    about = [
        job.tasks[event.task].name if event.task is not None and len(job.tasks) > 1 else "",
        f"attempt {event.attempt}" if event.attempt and event.attempt > 1 else "",
    ]
    return (f"[{', '.join(filter(None, about))}] " if any(about) else "") + event.message


def download(client: Client, job: ManagedJob, task: int | None, events_only: bool, under: Path) -> Path:
    folder = under.expanduser() / "managed_jobs" / f"{job.id}-{job.submitted_at:%Y-%m-%d-%H-%M-%S}"
    events = [event for event in client.job_events(job.id, follow=False) if isinstance(event, JobEvent)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lines = [f"{event.at:%Y-%m-%dT%H:%M:%S%z}  {describe(event, job)}\n" for event in events]
        (folder / "controller.log").write_text("".join(lines), encoding="utf-8")
    except OSError as error:
        raise SkyfleetError(f"Cannot write to {folder}: {error.strerror}.") from error
    # Once the output has expired, what was saved earlier is the only copy.
    for event in () if events_only or job.logs_expired else events:
        if event.cluster_id and task in (None, event.task):
            place = folder / f"task-{event.task}" / f"attempt-{event.attempt}"
            job_logs.save(client, str(event.cluster_id), event.cluster_job_id, place)
    return folder


class _Abandoned(Exception):
    pass


class _Reader:
    """A thread for the events, and one for each attempt that is running."""

    def __init__(
        self,
        client: Client,
        job: ManagedJob,
        task: int | None,
        follow: bool,
        tail: int,
        first: dict[int, int],
    ) -> None:
        self._client, self._job, self._task, self._first = client, job, task, first
        self._follow, self._tail = follow, tail
        self._items: queue.Queue[_Item | Exception] = queue.Queue(CHUNKS_AHEAD)
        self._is_abandoned = False

    def items(self) -> Iterator[_Item]:
        self._spawn(self._read_events)
        try:
            while not isinstance(item := self._items.get(), Exception):
                yield item
        finally:
            self._is_abandoned = True
        if not isinstance(item, StopIteration):
            raise item

    def _read_events(self) -> None:
        reading: dict[int | None, threading.Thread] = {}
        for item in self._client.job_events(self._job.id, self._follow):
            if isinstance(item, ManagedJob):
                if self._task is not None and item.tasks[self._task].status.is_terminal():
                    break
            elif self._task not in (None, item.task) or 0 < (item.attempt or 0) < self._first.get(
                item.task or 0, 0
            ):
                continue
            elif item.kind is not EventKind.NOTE and item.task in reading:
                reading.pop(item.task).join()
            self._put(item)
            if isinstance(item, JobEvent) and item.cluster_id:
                reading[item.task] = self._spawn(functools.partial(self._read_attempt, item))
        for thread in reading.values():
            thread.join()
        self._put(item)
        self._put(StopIteration())

    def _read_attempt(self, started: JobEvent) -> None:
        name = self._job.tasks[started.task or 0].name

        def take(chunk: LogChunk | None) -> None:
            if chunk and len(self._job.tasks) > 1:
                label = chunk.label if chunk.label.startswith(f"{name}, ") else f"{name}, {chunk.label}"
                chunk = chunk.model_copy(update={"stream": f"{chunk.stream} of {name}", "label": label})
            self._put(chunk)

        self._client.logs(str(started.cluster_id), started.cluster_job_id, take, self._follow, self._tail)

    def _put(self, item: _Item | Exception) -> None:
        while not self._is_abandoned:
            with contextlib.suppress(queue.Full):
                return self._items.put(item, timeout=1)
        raise _Abandoned

    def _spawn(self, read: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                read()
            except Exception as error:
                with contextlib.suppress(_Abandoned):
                    self._put(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread
