"""Skyfleet, SkyPilot and bare kubectl on one Kubernetes, taking turns. `make bench-kubernetes` runs it."""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.standalone import MIB, pss
from skyfleet.providers.kubernetes.api import Api
from skyfleet.providers.kubernetes.contexts import Kubeconfig
from tests.beds import kube
from tests.beds.cli import SKYFLEET
from tests.beds.standalone import Standalone

ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 5
IMAGE = "bed.local/skypilot:1"
POD = ["--infra", "k8s", "--cpus", "1", "--memory", "2", "--image-id", f"docker:{IMAGE}"]
SETTLING_SECONDS = 10
MEMORY = "Idle pod, PSS in MiB"
# How many times faster, or for memory, at most how much.
TARGETS = {
    "Cold `launch` to first output": 10,
    "`exec` to first output": 10,
    "`status --refresh`": 15,
    "`logs`": 8,
    "`queue`": 8,
    "`down`": 5,
    MEMORY: 50,
}


@dataclass
class Contender:
    command: Sequence[object]
    environment: dict[str, str]
    measured: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def timed(self, *arguments: object, until: str | None = None) -> float:
        """To the end of the process, or to a line of its output."""
        started, reached, said = time.perf_counter(), None, ""
        with subprocess.Popen(
            [*self.command, *arguments],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as call:
            for line in call.stdout:
                said += line
                if until and not reached and re.search(until, re.sub(r"\x1b\[[0-9;?]*\w", "", line)):
                    reached = time.perf_counter()
        if call.returncode or (until and not reached):
            raise SystemExit(f"{arguments} failed:\n{said}")
        return (reached or time.perf_counter()) - started

    def take_turn(self, name: str) -> None:
        hi = r"\) hi$"
        launch, execute, refresh, logs, queue, down, memory = (self.measured[what] for what in TARGETS)
        launch.append(self.timed("launch", "-y", "-c", name, *POD, "echo hi", until=hi))
        execute.append(self.timed("exec", name, "echo hi", until=hi))
        refresh.append(self.timed("status", "--refresh"))
        logs.append(self.timed("logs", name, "1"))
        queue.append(self.timed("queue", name))
        time.sleep(SETTLING_SECONDS)
        memory.append(pss(pod_processes()))
        down.append(self.timed("down", "-y", name))
        await_no_pods()


def pod_processes() -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if "kubepods" in Path(f"/proc/{process.pid}/cgroup").read_text() and process.exe():
                found.append(process)
    return found


def await_no_pods() -> None:
    """A deleted pod's processes and mounts take a moment to go, which the next turn should not pay for."""
    while pod_processes():
        time.sleep(0.2)
    time.sleep(3)


def floor() -> float:
    """By the pod's own clock, so that no polling is counted."""
    started = time.time()
    kubectl = ("run", "floor", "--image", IMAGE, "--restart=Never", "--", "bash", "-c", "echo $EPOCHREALTIME")
    kube.kubectl(*kubectl, namespace="default")
    kube.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/floor", namespace="default")
    printed = float(kube.kubectl("logs", "floor", namespace="default"))
    kube.kubectl("delete", "pod", "floor", namespace="default")
    await_no_pods()
    return printed - started


def spread(values: Sequence[float]) -> str:
    digits = 2 if max(values) < 3 else 1 if max(values) < 100 else 0
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def compare(fleet: Standalone, laptop: Standalone) -> None:
    peer = Contender([Path(__file__).with_name("peer-sky"), "run", "sky"], dict(os.environ))
    direct, forwarded = (Contender([SKYFLEET], each.cli.environment) for each in (fleet, laptop))
    floors = []
    for number in range(ROUNDS + 1):
        if number == 1:  # the first round warms both servers
            for contender in (peer, direct, forwarded):
                contender.measured.clear()
        peer.take_turn(f"peer{number}")
        direct.take_turn(f"direct{number}")
        with kube.no_route_to_pods():
            forwarded.take_turn(f"forwarded{number}")
        floors.append(floor())
    print("| Seconds | SkyPilot | Ours, by address | Ratio | Ours, by port-forward | Ratio | Target |")
    print("| --- " * 7 + "|")
    for what, target in TARGETS.items():
        cells = [what, spread(peer.measured[what])]
        for ours in (direct.measured[what], forwarded.measured[what]):
            ratio = statistics.median(peer.measured[what]) / statistics.median(ours)
            missed = statistics.median(ours) > target if what == MEMORY else ratio < target
            cells += [spread(ours), f"{ratio:.1f}" + " **missed**" * missed]
        print(f"| {' | '.join(cells)} | {target}{' MiB' * (what == MEMORY)} |")
    print(f"\n`kubectl run` to first output: {spread(floors[1:])}\n", flush=True)


def many_nodes(fleet: Standalone) -> None:
    """Nodes with no kubelet, and with as many images in their status as real ones report."""
    api = Api(Kubeconfig.of({"kubeconfig": str(kube.ADMIN_KUBECONFIG)}), "bed")
    images = [
        {"names": [f"registry.example/team/image-{n}@sha256:{n:064}"], "sizeBytes": n} for n in range(50)
    ]
    status = {"capacity": {"cpu": "96", "memory": "1Ti", "nvidia.com/gpu": "8"}, "images": images}

    def add(number: int) -> None:
        metadata = {"name": f"node-{number}", "labels": {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}}
        api.create("/api/v1/nodes", {"metadata": metadata, "status": status})

    print("| Nodes | `gpus list` | The provisioner's peak RSS |\n| --- | --- | --- |")
    provisioner, present = Path(f"/proc/{fleet.pids()['provisioner']}"), 1
    for count in (1, 500, 5000):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add, range(present, count)))
        present = count
        (provisioner / "clear_refs").write_text("5")  # forgets the earlier peak
        started = time.perf_counter()
        if len(fleet.cli.json("gpus", "list", "--infra", "k8s")) != count:
            raise SystemExit("not every node is listed")
        seconds = time.perf_counter() - started
        peak = int(re.search(r"VmHWM:\s*(\d+)", (provisioner / "status").read_text())[1]) * 1024 / MIB
        print(f"| {count:,} | {seconds:.1f} s | {peak:.0f} MiB |", flush=True)


@contextlib.contextmanager
def fleet_on_the_bed() -> Iterator[Standalone]:
    variables = {"KUBECONFIG": str(kube.ADMIN_KUBECONFIG), "SKYFLEET_RUNTIME_FOLDER": str(kube.RUNTIMES)}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Standalone(Path(folder, "home"), environment=variables)) as fleet,
    ):
        fleet.cli("api", "start")
        yield fleet


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, {ROUNDS} rounds\n")
    with fleet_on_the_bed() as standalone:
        # A server of its own, since a server remembers whether pods' addresses have ever worked.
        with fleet_on_the_bed() as one_with_no_route:
            compare(standalone, one_with_no_route)
        many_nodes(standalone)
