"""From the kill of a replica with work in its hands to that work going on at another, by default leases."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psycopg

from tests.beds import serving
from tests.beds.balancer import balancing
from tests.beds.engines import Postgres, free_port
from tests.beds.fleet import CORE, Fleet
from tests.beds.managed import Jobs
from tests.beds.monitored import status_of
from tests.beds.processes import kill_node
from tests.beds.waiting import eventually

RUNS, TARGET_SECONDS = 5, 10
CLOCK = "while :; do echo $EPOCHREALTIME; sleep 0.05; done"

# Kills the replica once another is ready, and returns when that was.
Kill = Callable[[], float]


def followed_log(fleet: Fleet, kill: Kill) -> float:
    """Until the follower hears a line that was printed after the kill."""
    events = fleet.client.log_events("c", fleet.launch("c", run=CLOCK), follow=True)
    next(filter(None, events))
    killed_at = kill()
    next(chunk for chunk in events if chunk and float(chunk.data.split()[-1]) > killed_at)
    return killed_at


def launch_in_mid_step(fleet: Fleet, kill: Kill) -> float:
    with fleet.pause_before("await_agents") as paused:
        request = fleet.submit("launch", "c", run="true")
        paused()
        killed_at = kill()
    assert fleet.wait(request).status == "SUCCEEDED"
    return killed_at


def recovery_in_mid_step(fleet: Fleet, kill: Kill) -> float:
    jobs = Jobs(fleet)
    jobs.until(job_id := jobs.submit("sleep 600"), "RUNNING")
    with psycopg.connect(fleet.database_url) as holder:
        holder.execute("SELECT 1 FROM managed_jobs FOR NO KEY UPDATE")
        kill_node(next(fleet.folder.glob("nodes/*/*-*")))
        eventually(lambda: fleet.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        killed_at = kill()
    jobs.until(job_id, "RUNNING", recoveries=1)
    return killed_at


def _serving(fleet: Fleet, replicas: int) -> serving.Services:
    serving.start(fleet)
    (services := serving.Services(fleet, fleet.folder)).up("web", replicas=replicas)
    services.settled("web", replicas)
    return services


def replacement_in_mid_step(fleet: Fleet, kill: Kill) -> float:
    [victim] = (services := _serving(fleet, 1)).get("web").replicas
    with psycopg.connect(fleet.database_url) as holder:
        holder.execute("SELECT 1 FROM services FOR NO KEY UPDATE")
        kill_node(*fleet.nodes(victim.cluster))
        eventually(lambda: fleet.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        killed_at = kill()
    services.until("web", lambda it: any(each.in_rotation and each.id != victim.id for each in it.replicas))
    return killed_at


def drain(fleet: Fleet, kill: Kill) -> float:
    """The others serve on, but a replica may not go while any balancer could have a request for it."""
    services = _serving(fleet, 2)
    killed_at = kill()
    services.update("web", replicas=1)
    services.settled("web", 1)
    return killed_at


TRIALS = {
    "api": ("A followed log goes on", followed_log),
    "status-refresher": ("A followed log goes on", followed_log),
    "provisioner": ("A launch in mid-step ends", launch_in_mid_step),
    "jobs-controller": ("A job whose node it was replacing runs again", recovery_in_mid_step),
    "serve-controller": ("A replica that it was replacing serves again", replacement_in_mid_step),
    "balancer": ("A replica that it served has been drained and removed", drain),
}


@contextlib.contextmanager
def fleet_with_a_spare(postgres: Postgres, service: str) -> Iterator[tuple[Fleet, Kill]]:
    ports, monitor = [free_port(), free_port()], free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(
            Fleet(Path(folder), postgres, forks=True, survey_seconds=5, **serving.settings())
        ) as fleet,
        balancing(fleet.settings["api_port"], ports),
    ):

        def kill() -> float:
            fleet.start(service, api_port=ports[1], monitor_port=monitor, serve_host="127.0.0.2")
            eventually(lambda: status_of(monitor, "/readyz") == 200)
            fleet.processes[service][0].kill()
            return time.time()

        fleet.start(*CORE, api_port=ports[0])
        yield fleet, kill


def main() -> None:
    print("| Killed | Until | Measured | Target |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        stack.callback((postgres := Postgres(Path(folder))).stop)
        for service, (what, trial) in TRIALS.items():
            times = []
            for _ in range(RUNS):
                with fleet_with_a_spare(postgres, service) as (fleet, kill):
                    killed_at = trial(fleet, kill)
                    times.append(time.time() - killed_at)
            measured = f"{statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})"
            verdict = " **missed**" * (max(times) > TARGET_SECONDS)
            print(f"| {service} | {what} | {measured} | {TARGET_SECONDS} s{verdict} |")


if __name__ == "__main__":
    main()
