"""Reaching the server, choosing clusters, and following requests."""

import contextlib
import fnmatch
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import click
from pydantic import BaseModel

from skyfleet.cli.output import remark
from skyfleet.client.api import Client
from skyfleet.client.server import find_server
from skyfleet.errors import NotFoundError, SkyfleetError
from skyfleet.schemas.clusters import Cluster
from skyfleet.schemas.requests import Request, RequestKind, RequestStatus, Result

INTERRUPTED = 130


def connect() -> Client:
    return Client(find_server(remark))


def is_glob(name: str) -> bool:
    return any(character in name for character in "*?[")


def find_clusters(client: Client, names: Sequence[str], all_users: bool = False) -> list[Cluster]:
    """Reports each name or glob that matches nothing, and goes on with the rest."""
    clusters = client.clusters(names, all_users)
    report_unmatched(names, [cluster.name for cluster in clusters])
    return clusters


def report_unmatched(patterns: Sequence[str], names: Sequence[str]) -> None:
    for pattern in dict.fromkeys(patterns):
        if not any(fnmatch.fnmatchcase(name, pattern) for name in names):
            remark(f"No cluster matches {pattern}." if is_glob(pattern) else f"Cluster {pattern} not found.")


def confirm(question: str, yes: bool) -> None:
    if not yes:
        click.confirm(question, default=True, abort=True, err=True)


def announce(request: Request) -> None:
    click.echo(f"Submitted {request.kind} request {request.id}")
    remark(f"  Follow it:  skyfleet api logs {request.id}\n  Cancel it:  skyfleet api cancel {request.id}")


def wait(client: Client, request: Request) -> Result:
    """Shows the request's progress, and raises unless it succeeds. Ctrl-C leaves it running."""
    try:
        with progress() as say:
            request = client.follow(request.id, lambda line: say(line.text))
    except KeyboardInterrupt:
        detach(
            "The request goes on.",
            f"Follow it:  skyfleet api logs {request.id}",
            f"Cancel it:  skyfleet api cancel {request.id}",
        )
    if request.status is RequestStatus.CANCELLED:
        raise SkyfleetError(f"The {request.kind} request was cancelled.")
    if request.result is None:
        raise SkyfleetError(request.error or "The request failed.")
    return request.result


def detach(what_goes_on: str, *hints: str) -> NoReturn:
    remark("\n  ".join([f"\nDetached. {what_goes_on}", *hints]))
    sys.exit(INTERRUPTED)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Plain lines in a pipe. On a terminal, the latest line has a spinner and a clock."""
    if not sys.stderr.isatty():
        yield remark
        return
    from skyfleet.cli.spinner import spinning  # noqa: PLC0415 - rich is slow to import

    with spinning() as say:
        yield say


def one_cluster(client: Client, name: str) -> Cluster:
    """A plain name also finds a cluster that has been terminated."""
    if not is_glob(name):
        return client.cluster(name)
    matched = client.clusters([name])
    if len(matched) != 1:
        names = ", ".join(cluster.name for cluster in matched)
        raise SkyfleetError(
            f"{name} matches several clusters: {names}." if matched else f"No cluster matches {name}."
        )
    return matched[0]


def submit_each(
    client: Client, kind: RequestKind, names: Sequence[str], body: BaseModel | None
) -> list[Request]:
    """A cluster that has gone in the meantime is reported and passed over."""
    requests = []
    for name in names:
        try:
            requests.append(client.submit(kind, name, body))
        except NotFoundError as error:
            remark(str(error))
    return requests


def wait_for_each(
    client: Client, requests: Sequence[Request], run_async: bool, done: Callable[[str, Result], str]
) -> None:
    """One cluster's failure does not keep the others from being seen through."""
    failed = False
    for request in requests:
        if run_async:
            announce(request)
            continue
        try:
            click.echo(done(request.cluster_name or "", wait(client, request)))
        except SkyfleetError as error:
            remark(f"Error: {request.cluster_name}: {error}")
            failed = True
    if failed:
        sys.exit(1)
