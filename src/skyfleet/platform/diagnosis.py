"""Checks each part of a deployment, from where a service stands."""

import io
import socket
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import redis
from sqlalchemy import func, select, text
from sqlalchemy.exc import DBAPIError

from skyfleet.errors import SkyfleetError
from skyfleet.platform import notices, vitals
from skyfleet.platform.redis_access import RedisAccess
from skyfleet.platform.runtime import Runtime
from skyfleet.platform.trust import Trust
from skyfleet.schemas.diagnosis import Diagnosis, Finding, Verdict
from skyfleet.store.tables import Replica

SLOW_QUEUE_SECONDS = 60
MOST_SKEW_SECONDS = 5
FULL_SHARE = 0.8
DIAL_SECONDS = 2

Found = tuple[Verdict, str]

_SERVER = text("""
    SELECT split_part(current_setting('server_version'), ' ', 1), current_setting('max_connections')::int,
        (SELECT sum(numbackends) FROM pg_stat_database), clock_timestamp()
""")


def diagnose(runtime: Runtime) -> Diagnosis:
    def run(name: str, check: Callable[[Runtime], Found]) -> Finding:
        try:
            verdict, detail = check(runtime)
        except (SkyfleetError, OSError, redis.RedisError, DBAPIError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            verdict, detail = Verdict.FAILED, str(cause).partition("\n")[0]
        return Finding(check=name, verdict=verdict, detail=detail)

    checks = {"postgres": _postgres, "redis": _redis, "blobs": _blobs, "keys": _keys}
    checks |= {"services": _services, "queues": _queues, "lines": _lines, "machines": _machines}
    with ThreadPoolExecutor(len(checks)) as threads:
        return Diagnosis(findings=list(threads.map(run, checks, checks.values())))


def _postgres(runtime: Runtime) -> Found:
    revision = runtime.require_schema()
    with runtime.engine.connect() as connection:
        version, most, open_now, clock = connection.execute(_SERVER).one()
        has_tls = connection.connection.pgconn.ssl_in_use
    if (skew := abs(clock.timestamp() - time.time())) > MOST_SKEW_SECONDS:
        return Verdict.WARNING, f"Its clock is {skew:.0f} s from this replica's."
    if open_now > FULL_SHARE * most:
        return (
            Verdict.WARNING,
            f"{open_now} of {most} connections are in use. Raise max_connections, or pool.",
        )
    return Verdict.OK, f"{version}, schema {revision}, {_wire(has_tls)}, {open_now} of {most} connections"


def _redis(runtime: Runtime) -> Found:
    info = runtime.redis.info()
    if info["role"] != "master":
        return Verdict.FAILED, "It is a read-only replica."
    if info.get("maxmemory") and (policy := info["maxmemory_policy"]) != "noeviction":
        return Verdict.WARNING, f"With {policy} it may drop locks. Set maxmemory-policy to noeviction."
    through = ", through Sentinel" * bool(runtime.settings.redis_sentinels)
    return Verdict.OK, f"{info['redis_version']}, {_wire(RedisAccess(runtime.settings).has_tls)}{through}"


def _wire(has_tls: bool) -> str:
    return "TLS" if has_tls else "no TLS"


def _blobs(runtime: Runtime) -> Found:
    folder, content = f"doctor/{uuid.uuid4()}/", uuid.uuid4().bytes
    runtime.blobs.put(f"{folder}probe", io.BytesIO(content))
    with runtime.blobs.open(f"{folder}probe") as blob:
        is_whole = blob.read() == content
    runtime.blobs.delete_under(folder)
    if not is_whole:
        return Verdict.FAILED, "What was written came back changed."
    return (
        Verdict.OK,
        f"wrote, read and deleted in {runtime.settings.blob_url or runtime.settings.blob_folder}",
    )


def _keys(runtime: Runtime) -> Found:
    Trust.open(runtime.sealer, runtime.deployment.sealed_trust)
    return Verdict.OK, "they open what the database holds"


def _services(runtime: Runtime) -> Found:
    healthy = vitals.healthy_replicas(runtime)
    if missing := [service for service, count in healthy.items() if not count]:
        return Verdict.FAILED, f"No replica is healthy of: {', '.join(missing)}."
    if len(versions := {each["version"] for each in notices.read(runtime, notices.HEALTHY)}) > 1:
        return Verdict.WARNING, f"Several versions run: {', '.join(sorted(versions))}."
    return Verdict.OK, ", ".join(f"{count} {service}" for service, count in healthy.items())


def _queues(runtime: Runtime) -> Found:
    backlogs = vitals.backlogs(runtime)
    for queue, (depth, age) in backlogs.items():
        if age > SLOW_QUEUE_SECONDS:
            return Verdict.WARNING, f"{depth:,} wait for the {queue}, the oldest for {age:.0f} s."
    return Verdict.OK, f"{sum(each.depth for each in backlogs.values()):,} waiting"


def _lines(runtime: Runtime) -> Found:
    addresses = [
        row[0] for row in runtime.read(select(Replica.address).where(Replica.expires_at > func.now()))
    ]
    for address in addresses:
        parts = urlsplit(f"//{address}")
        try:
            socket.create_connection((parts.hostname, parts.port or 0), DIAL_SECONDS).close()
        except OSError as error:
            advice = "Check its SKYFLEET_LINES_HOST, and any firewall."
            return Verdict.FAILED, f"The status-refresher at {address} cannot be reached ({error}). {advice}"
    if not addresses:
        return Verdict.FAILED, "No status-refresher holds a lease, so no cluster is heard."
    return Verdict.OK, f"reached {', '.join(sorted(addresses))}"


def _machines(runtime: Runtime) -> Found:
    if orphans := vitals.orphans(runtime):
        return (
            Verdict.WARNING,
            f"Machines with this server's tag and no record: {orphans}. See 'skyfleet orphans'.",
        )
    if overdue := vitals.overdue_attempts(runtime):
        return (
            Verdict.WARNING,
            f"Ended launches that still have machines: {overdue}. See the log's reaping_failed.",
        )
    return Verdict.OK, "no orphan seen, and none overdue"
