"""One API process under many readers, with its load generator, Postgres and the other services beside it."""

import asyncio
import contextlib
import os
import signal
import statistics
import time
from collections.abc import AsyncGenerator, Sequence
from urllib.parse import urlsplit

import psutil

from benchmarks.simulated_fleet import SimulatedFleet, seconds_until, simulated_fleet
from benchmarks.standalone import pss
from tests.beds.fleet import Fleet
from tests.beds.teams import Team

CLUSTERS, USERS = 10_000, 100
RATE, SECONDS, TARGET_MS = 300, 20, 100
FOLLOWERS, FOLLOWED, QUEUED = 500, 100, 1000
RATE_BESIDE_FOLLOWERS = 100

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Caller:
    """HTTP by hand, since a library's own work would take half of the cores."""

    def __init__(self, endpoint: str) -> None:
        self._port = urlsplit(endpoint).port
        self._idle: list[Connection] = []

    async def ask(self, token: str, path: str) -> tuple[Connection, bytes]:
        while self._idle and self._idle[-1][0].at_eof():
            self._idle.pop()[1].close()
        reader, writer = (
            self._idle.pop() if self._idle else await asyncio.open_connection("127.0.0.1", self._port)
        )
        writer.write(f"GET {path} HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
        if not (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200"):
            raise SystemExit(f"{path} was answered with {head!r}")
        return (reader, writer), head

    async def list_clusters(self, token: str) -> None:
        connection, head = await self.ask(token, "/v1/clusters")
        body = await connection[0].readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        if body.count(b'"status":') != CLUSTERS // USERS:
            raise SystemExit("a listing is not whole")
        self._idle.append(connection)

    async def log(self, token: str, cluster: str) -> AsyncGenerator[None]:
        """Yields for each piece of output."""
        (reader, writer), _ = await self.ask(token, f"/v1/clusters/{cluster}/jobs/1/logs")
        with contextlib.closing(writer):
            while line := await reader.readline():
                if line.startswith(b"event: log"):
                    yield


def store_clusters(fleet: Fleet, team: Team) -> list[str]:
    """Stopped copies of a real one, shared among the users. Returns their tokens."""
    tokens = [team.hire(f"user{number}", "user").token for number in range(USERS)]
    team.root.launch("original")
    changes = """'id', gen_random_uuid(), 'name', 'c' || n, 'seq', n, 'owner_id', owners[1 + n %% %s],
        'status', 'STOPPED', 'attempt_id', NULL, 'account_id', NULL,
        'needs_line', false, 'line_owner_id', NULL"""
    fleet.sql(
        f"""INSERT INTO clusters SELECT copy.*
        FROM clusters c, generate_series(1000, 999 + %s) n,
        (SELECT array_agg(id) AS owners FROM users WHERE name LIKE 'user%%') u,
        jsonb_populate_record(c, jsonb_build_object({changes})) copy WHERE c.name = 'original'""",
        *(CLUSTERS, USERS),
    )
    fleet.sql("ANALYZE")
    return tokens


async def listings(caller: Caller, tokens: Sequence[str], rate: int, seconds: float) -> list[float]:
    """Each is timed from when it was due, however late the earlier ones are."""

    async def one(token: str, due: float) -> float:
        await caller.list_clusters(token)
        return time.perf_counter() - due

    started, calls = time.perf_counter(), []
    for number in range(int(rate * seconds)):
        await asyncio.sleep((due := started + number / rate) - time.perf_counter())
        calls.append(asyncio.create_task(one(tokens[number % len(tokens)], due)))
    return await asyncio.gather(*calls)


def report(what: str, seconds: list[float], target_ms: int) -> None:
    median, p99 = (1000 * statistics.quantiles(seconds, n=100, method="inclusive")[at] for at in (49, 98))
    print(
        f"| {what} | {median:.0f} ms | {p99:.0f} ms | {target_ms:,} ms{' **missed**' * (p99 > target_ms)} |"
    )


async def beside_followers(bed: SimulatedFleet, caller: Caller, tokens: Sequence[str]) -> None:
    received = [0] * FOLLOWERS

    async def follow(number: int) -> None:
        async for _ in caller.log(tokens[number % USERS], f"busy{number % FOLLOWED}"):
            received[number] += 1

    async def first_output(number: int) -> float:
        started = time.perf_counter()
        async with contextlib.aclosing(caller.log(tokens[0], f"busy{number}")) as log:
            await anext(log)
        return time.perf_counter() - started

    followers = [asyncio.create_task(follow(number)) for number in range(FOLLOWERS)]
    while not all(received):
        await asyncio.sleep(0.1)
    before = list(received)
    timings = await listings(caller, tokens, RATE_BESIDE_FOLLOWERS, SECONDS)
    if min(now - then for now, then in zip(received, before, strict=True)) < SECONDS / 2:
        raise SystemExit("a follower has fallen behind")
    report(f"{RATE_BESIDE_FOLLOWERS} listings a second, beside {FOLLOWERS} log followers", timings, TARGET_MS)
    report(
        "A new follower's first output, beside them", [await first_output(n) for n in range(FOLLOWED)], 1000
    )
    print(f"\nThe API's memory then: {pss([psutil.Process(bed.fleet.processes['api'][0].pid)]):.0f} MiB.")
    for follower in followers:
        follower.cancel()


def main() -> None:
    print(f"{os.cpu_count()} cores, {CLUSTERS:,} clusters, {USERS} users.\n")
    print("| | Median | p99 | Target |\n| --- | --- | --- | --- |")
    with simulated_fleet(log_seconds=1) as bed, asyncio.Runner() as runner:
        team, caller = Team(bed.fleet, "simulated"), Caller(bed.fleet.endpoint)
        tokens = store_clusters(bed.fleet, team)
        runner.run(listings(caller, tokens, RATE // 3, 2))
        report(f"{RATE} listings a second", runner.run(listings(caller, tokens, RATE, SECONDS)), TARGET_MS)

        for number in range(FOLLOWED):
            team.root.submit("launch", f"busy{number}", run="train")
        seconds_until(lambda: bed.count("jobs", "status = 'RUNNING'") == FOLLOWED, time.perf_counter())
        # As if every worker were taken.
        bed.fleet.processes["provisioner"][0].send_signal(signal.SIGSTOP)
        for number in range(QUEUED):
            team.user.submit("launch", f"queued{number}")
        runner.run(beside_followers(bed, Caller(bed.fleet.endpoint), tokens))


if __name__ == "__main__":
    main()
