"""Our managed jobs and SkyPilot's on one Kubernetes, taking turns. `make bench-kubernetes` runs it."""

import json
import os
import re
import statistics
import subprocess
import time
from pathlib import Path

import psutil
import psycopg

from benchmarks.kubernetes import POD, ROUNDS, Contender, await_no_pods, fleet_on_the_bed, spread
from tests.beds import kube
from tests.beds.cli import SKYFLEET
from tests.beds.processes import kill_node
from tests.beds.standalone import Standalone

# By the pod's own clock, so that the way back to the client is not counted.
COMMAND = "echo began $EPOCHREALTIME; sleep 600"
TARGETS = {"Submit to first output": 15, "Pod deleted with 1 s of grace, to running again": 10}


def pod_names() -> list[str]:
    listed = json.loads(kube.kubectl("get", "pods", "-o", "json", namespace="default"))["items"]
    return [pod["metadata"]["name"] for pod in listed]


def take_turn(contender: Contender) -> None:
    first_output, recovery = (contender.measured[what] for what in TARGETS)
    submitted = time.time()
    with subprocess.Popen(
        [*contender.command, "jobs", "launch", "-y", *POD, COMMAND],
        env=contender.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as attached:
        starts = (
            float(found[1]) for line in attached.stdout if (found := re.search(r"began (\d+\.\d+)", line))
        )
        first = next(starts)
        first_output.append(time.time() - submitted)
        [pod] = pod_names()
        time.sleep(5)
        deleted = time.time()
        kube.kubectl("delete", "pod", pod, "--grace-period=1", "--wait=false", namespace="default")
        recovery.append(next(start for start in starts if start != first) - deleted)
        contender.timed("jobs", "cancel", "-y", "-a")
        attached.communicate()
    await_no_pods()


def time_to_notice(fleet: Standalone, flags: list[str]) -> float:
    """From the loss of its node, with no warning, until the job is RECOVERING."""
    url = psutil.Process(fleet.pids()["api"]).environ()["SKYFLEET_DATABASE_URL"]
    with psycopg.connect(url, autocommit=True) as database:

        def await_status(status: str) -> None:
            while not database.execute("SELECT 1 FROM managed_jobs WHERE status = %s", [status]).fetchone():
                time.sleep(0.02)

        fleet.cli("jobs", "launch", "-dy", *flags, COMMAND)
        await_status("RUNNING")
        time.sleep(2)
        if flags is POD:
            [pod] = pod_names()
            lost = time.time()
            kube.kubectl("delete", "pod", pod, "--force", "--wait=false", namespace="default")
        else:
            kill_node(fleet.nodes()[0].folder)
            lost = time.time()
        await_status("RECOVERING")
    noticed = time.time() - lost
    fleet.cli("jobs", "cancel", "-ya")
    fleet.cli("jobs", "wait", expect=103)
    await_no_pods()
    return noticed


def main() -> None:
    with fleet_on_the_bed() as fleet:
        peer = Contender([Path(__file__).with_name("peer-sky"), "run", "sky"], dict(os.environ))
        ours = Contender([SKYFLEET], fleet.cli.environment)
        for number in range(ROUNDS + 1):
            for contender in (peer, ours):
                take_turn(contender)
                if number == 0:  # it warms the server
                    contender.measured.clear()
        print("| Seconds | SkyPilot | Ours | Ratio | Target |\n" + "| --- " * 5 + "|")
        for what, target in TARGETS.items():
            ratio = statistics.median(peer.measured[what]) / statistics.median(ours.measured[what])
            cells = [spread(peer.measured[what]), spread(ours.measured[what]), f"{ratio:.1f}"]
            print(
                f"| {what} | {' | '.join(cells)}{' **missed**' * (ratio < target)} | {target} |", flush=True
            )
        for what, flags in (("pod", POD), ("local node", ["--infra", "local"])):
            noticed = [time_to_notice(fleet, flags) for _ in range(ROUNDS)]
            print(f"| A lost {what} is noticed | | {spread(noticed)} | | 1 s |", flush=True)


if __name__ == "__main__":
    main()
