"""Measures a standalone fleet through the CLI, and prints the table of docs/performance.md."""

import contextlib
import os
import platform
import shutil
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import psycopg

from tests.beds.processes import agent_of
from tests.beds.standalone import Standalone

RUNS = 9
MANY_CLUSTERS = 1000
MIB = 2**20


def report(what: str, values: list[float], unit: str, target: float | None) -> None:
    digits = {"s": 2, "ms": 1}.get(unit, 0)
    median = statistics.median(values)
    spread = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" if len(values) > 1 else ""
    goal = "" if target is None else f"{target:g} {unit}" + " **missed**" * (median > target)
    print(f"| {what} | {median:.{digits}f} {unit}{spread} | {goal} |", flush=True)


def timed(fleet: Standalone, *arguments: object) -> float:
    started = time.perf_counter()
    fleet.cli(*arguments)
    return time.perf_counter() - started


def to_first_output(fleet: Standalone, *arguments: object) -> float:
    started = time.perf_counter()
    with fleet.cli.spawn(*arguments, "echo first-output") as call:
        next(line for line in call.stdout if b"first-output" in line)
        elapsed = time.perf_counter() - started
        call.communicate()
    return elapsed


def repeat(measure: Callable[[], float], after: Callable[[], object] = lambda: None) -> list[float]:
    values = []
    for _ in range(RUNS):
        values.append(measure())
        after()
    return values


def pss(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / MIB


def commands(fleet: Standalone) -> None:
    report("`--help`", repeat(lambda: timed(fleet, "--help")), "s", 0.15)
    fleet.cli("api", "start")
    fleet.cli("api", "stop")
    starts = repeat(lambda: timed(fleet, "api", "start"), after=lambda: fleet.cli("api", "stop"))
    report("`api start`, not the first", starts, "s", 5)
    fleet.cli("api", "start")
    for nodes, target in ((1, 1.5), (4, None)):
        launches = repeat(
            lambda nodes=nodes: to_first_output(fleet, "launch", "-y", "-c", "new", "--num-nodes", nodes),
            after=lambda: fleet.cli("down", "-y", "new"),
        )
        report(f"`launch` to first output, {nodes} node{'s' * (nodes > 1)}", launches, "s", target)
    fleet.cli("launch", "-y", "-c", "warm", "true")
    report("`exec` to first output", repeat(lambda: to_first_output(fleet, "exec", "warm")), "s", 0.7)
    workdir = ("--workdir", Path(__file__).parents[1] / "src")
    with_files = repeat(lambda: to_first_output(fleet, "exec", "warm", *workdir))
    report("The same, with this project's `src` as the workdir", with_files, "s", None)
    report("`status`", repeat(lambda: timed(fleet, "status")), "s", 0.4)


def idle_memory(fleet: Standalone) -> None:
    time.sleep(5)
    report("Idle agent, PSS", [pss([agent_of(fleet.nodes()[0].folder)])], "MiB", 50)
    report("Idle fleet with Postgres and Redis, PSS", [pss(fleet.processes())], "MiB", 600)


def large_log(fleet: Standalone) -> None:
    """The peak of the job's whole path, from agent to CLI, for two sizes: flat means that they are alike."""
    services = [psutil.Process(fleet.pids()[name]) for name in ("api", "status-refresher")]
    path = [agent_of(fleet.nodes()[0].folder), *services]
    for megabytes in (100, 1000):
        job = f"yes $(printf '%099d' 0) | head -c {megabytes}000000"
        started, peak = time.perf_counter(), 0.0
        with fleet.cli.spawn("exec", "warm", job) as call:
            counter = subprocess.Popen(["wc", "-l"], stdin=call.stdout, stdout=subprocess.PIPE)
            while call.poll() is None:
                with contextlib.suppress(psutil.Error):
                    peak = max(peak, pss([*path, psutil.Process(call.pid)]))
                time.sleep(0.1)
        if int(counter.communicate()[0]) != megabytes * 10_000 + 1:
            raise SystemExit("lines were lost")
        report(f"A {megabytes:,} MB log, from the job to the CLI", [time.perf_counter() - started], "s", None)
        report("Its peak PSS: agent, status-refresher, API and CLI", [peak], "MiB", None)


def many_clusters(fleet: Standalone) -> None:
    """Copies of one stopped cluster, rows and node folder alike, so that the fleet surveys them all."""
    fleet.cli("stop", "-y", "warm")
    [node] = fleet.nodes()
    url = psutil.Process(fleet.pids()["api"]).environ()["SKYFLEET_DATABASE_URL"]
    with psycopg.connect(url) as database:
        for number in range(MANY_CLUSTERS - 1):
            cluster, attempt = uuid.uuid4(), uuid.uuid4()
            copy = node.folder.with_name(f"{cluster.hex}-{attempt.hex}-0")
            copy.mkdir()
            shutil.copy(node.folder / "node.json", copy)
            changes = {"id": cluster, "attempt_id": attempt, "name": f"copy-{number}", "seq": 1000 + number}
            copy_row(database, "clusters", "attempt_id", node.attempt_id, changes)
            copy_row(database, "attempts", "id", node.attempt_id, {"id": attempt, "cluster_id": cluster})
    if len(fleet.cli.json("status", "--refresh")) != MANY_CLUSTERS:
        raise SystemExit("the copies are not all listed")
    report(f"`status`, {MANY_CLUSTERS:,} clusters", repeat(lambda: timed(fleet, "status")), "s", 1)


def copy_row(database: psycopg.Connection, table: str, key: str, value: uuid.UUID, changes: dict) -> None:
    changed = psycopg.types.json.Jsonb({name: str(new) for name, new in changes.items()})
    query = f"INSERT INTO {table} SELECT (jsonb_populate_record(t, %s)).* FROM {table} t WHERE {key} = %s"
    database.execute(query, [changed, value])


@contextlib.contextmanager
def scratch_fleet() -> Iterator[Standalone]:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Standalone(Path(folder, "home"))) as fleet,
    ):
        yield fleet


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {RUNS} runs\n")
    print("| What | Measured | Target |\n| --- | --- | --- |")
    with scratch_fleet() as standalone:
        for part in (commands, idle_memory, large_log, many_clusters):
            part(standalone)
