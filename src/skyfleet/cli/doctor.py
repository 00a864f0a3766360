"""`doctor`."""

import sys
import uuid
from collections.abc import Callable

import click

import skyfleet
from skyfleet.cli import options, output
from skyfleet.client.api import Client
from skyfleet.client.tunnels import open_tunnel
from skyfleet.errors import ForbiddenError, SkyfleetError
from skyfleet.schemas.diagnosis import Diagnosis, Finding, Verdict
from skyfleet.schemas.identity import Role
from skyfleet.sdk.connection import connect

# The server sends its first event at once.
STREAM_SECONDS = 5


@click.command()
@click.option("--direct", is_flag=True, help="Without the API, with the services' own SKYFLEET_* variables.")
@options.output
def doctor(direct: bool, output_format: str) -> None:
    """Check a server's stores, services and queues, and that streams and tunnels pass on the way to it.

    The exit status is 1 if a check fails.
    """
    findings = _from_inside() if direct else _through_the_api(connect())
    if output_format == "json":
        output.print_json(findings)
    else:
        for found in findings:
            click.echo(output.printable(f"{found.verdict:<8} {found.check:<9} {found.detail}"))
    sys.exit(any(found.verdict is Verdict.FAILED for found in findings))


def _from_inside() -> list[Finding]:
    # These are slow to import.
    from skyfleet.platform.diagnosis import diagnose  # noqa: PLC0415
    from skyfleet.platform.runtime import Runtime  # noqa: PLC0415
    from skyfleet.platform.settings import load_settings  # noqa: PLC0415

    return diagnose(Runtime(load_settings())).findings


def _through_the_api(client: Client) -> list[Finding]:
    findings = [_finding("api", _api, client)]
    if findings[0].verdict is Verdict.FAILED:
        return findings
    role = client.info().role
    findings += [_finding("streams", _streams, client)] if role else []
    findings += [_finding("tunnels", _tunnels, client)] if role and role is not Role.VIEWER else []
    try:
        return findings + client.get(Diagnosis, "/v1/diagnosis").findings
    except ForbiddenError:
        return [
            *findings,
            Finding(check="server", verdict=Verdict.WARNING, detail="Only its admins see the rest."),
        ]


def _finding(name: str, check: Callable[[Client], str], client: Client) -> Finding:
    try:
        return Finding(check=name, verdict=Verdict.OK, detail=check(client))
    except SkyfleetError as error:
        return Finding(check=name, verdict=Verdict.FAILED, detail=str(error))


def _api(client: Client) -> str:
    try:
        info = client.info()
    except SkyfleetError as error:
        advice = " Beside the services, 'skyfleet doctor --direct' needs no API."
        raise SkyfleetError(f"{error}{advice}") from None
    ours = f" (this client is {skyfleet.__version__})" * (info.version != skyfleet.__version__)
    return f"{client.server.endpoint}, version {info.version}{ours}, as {info.user}"


def _streams(client: Client) -> str:
    if not client.hears_a_stream_within(STREAM_SECONDS):
        raise SkyfleetError("Events do not arrive as they are sent. Turn off the proxy's response buffering.")
    return "events arrive as they are sent"


def _tunnels(client: Client) -> str:
    """Only the tunnel's own route knows that there is no such cluster."""
    nowhere = f"doctor-{uuid.uuid4().hex[:12]}"
    try:
        open_tunnel(client.server, nowhere, 0, None).close()
    except SkyfleetError as refusal:
        if not str(refusal).startswith(f"Cluster {nowhere}"):
            raise SkyfleetError(
                f"A WebSocket does not reach the server, so SSH will not: {refusal}"
            ) from None
    return "a WebSocket reaches the server"
