"""The logs of a service or a pool: a replica's output, or what its controller or its balancers have said."""

import contextlib
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from skyfleet.client import job_logs
from skyfleet.client.api import Client
from skyfleet.errors import NotFoundError, SkyfleetError
from skyfleet.schemas.serving import Kind, Replica, ServiceComponent, ServiceEvent

# A replica's `setup` and `run`, or a worker's `setup`.
ITS_JOB = 1
WAITING_SECONDS = 0.5


def show_events(
    client: Client, kind: Kind, name: str, source: ServiceComponent, follow: bool, tail: int, sink: BinaryIO
) -> None:
    for event in client.service_events(kind, name, source, follow, tail):
        sink.write(_line(event))
        sink.flush()


def show_replica(
    client: Client, kind: Kind, name: str, number: int, follow: bool, tail: int, sink: BinaryIO
) -> Replica:
    """Following waits for it to start."""
    while not _has_job(client, replica := client.replica(kind, name, number)):
        if replica.ended_at or not follow:
            return replica
        time.sleep(WAITING_SECONDS)
    printer = job_logs.LogPrinter(sink, raw=False)
    client.logs(str(replica.cluster_id), ITS_JOB, printer.write, follow, tail)
    printer.close()
    with contextlib.suppress(NotFoundError):  # the service itself may have ended
        return client.replica(kind, name, number)
    return replica


def download(
    client: Client,
    kind: Kind,
    name: str,
    targets: Sequence[ServiceComponent],
    numbers: Sequence[int],
    under: Path,
) -> Path:
    """With no targets, all that it has; with no numbers, every replica that its status shows."""
    service = client.service(kind, name)
    targets = targets or [each for each in ServiceComponent if kind == "service" or each != "load_balancer"]
    folder = under.expanduser() / f"{kind}s" / f"{name}-{datetime.now().astimezone():%Y-%m-%d-%H-%M-%S}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for source in set(targets) - {ServiceComponent.REPLICA}:
            with (folder / f"{source}.log").open("wb") as file:
                show_events(client, kind, name, source, False, 0, file)
    except OSError as error:
        raise SkyfleetError(f"Cannot write to {folder}: {error.strerror}.") from error
    if ServiceComponent.REPLICA in targets:
        for replica in [client.replica(kind, name, number) for number in numbers] or service.replicas:
            if _has_job(client, replica):
                job_logs.save(client, str(replica.cluster_id), ITS_JOB, folder / f"replica-{replica.id}")
    return folder


def _has_job(client: Client, replica: Replica) -> bool:
    return bool(replica.cluster_id and client.jobs(str(replica.cluster_id), all_users=True, at_most=1))


def _line(event: ServiceEvent) -> bytes:
    return f"{event.at.astimezone():%Y-%m-%d %H:%M:%S}  {event.message}\n".encode()
