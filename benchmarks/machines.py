"""A standalone fleet on the lab's SSH hosts and Slurm, through the CLI. `make bench` runs it, as root."""

import contextlib
import shutil
import statistics
import time

import yaml

from benchmarks.standalone import repeat, report, to_first_output
from tests.beds import lab as bed
from tests.beds.slurm import Slurm
from tests.beds.standalone import Standalone

MANY_HOSTS = 8


def pools(fleet: Standalone, lab: bed.Lab) -> None:
    hosts = [lab.host().boot() for _ in range(MANY_HOSTS)]
    access = {"user": bed.USER, "identity_file": str(lab.key)}
    listed = {f"of{n}": access | {"hosts": [host.address for host in hosts[:n]]} for n in (1, MANY_HOSTS)}
    (lab.folder / "pools.yaml").write_text(yaml.safe_dump(listed))
    fleet.cli("ssh", "up", "-f", lab.folder / "pools.yaml")

    def launches(nodes: int, *, bare: bool) -> list[float]:
        def launch() -> float:
            for host in hosts[:nodes] if bare else []:
                shutil.rmtree(host.home / ".skyfleet-node", ignore_errors=True)
                host.drop_connections()
            return to_first_output(
                fleet, "launch", "-yc", "new", "--infra", f"ssh/of{nodes}", "--num-nodes", nodes
            )

        return repeat(launch, after=lambda: fleet.cli("down", "-y", "new"))

    for bare, which, target in (
        (False, "that has the runtime", 1.5),
        (True, "with no runtime or connection", 4),
    ):
        one, many = launches(1, bare=bare), launches(MANY_HOSTS, bare=bare)
        report(f"`launch` to first output, on a host {which}", one, "s", target)
        report(f"The same on {MANY_HOSTS}", many, "s", round(3 * statistics.median(one), 2))
    fleet.cli("launch", "-yc", "kept", "--infra", "ssh/of1")
    report("`exec` to first output", repeat(lambda: to_first_output(fleet, "exec", "kept")), "s", 0.7)
    fleet.cli("down", "-y", "kept")


def slurm(fleet: Standalone, lab: bed.Lab) -> None:
    cluster = Slurm(lab)
    (lab.folder / ".slurm").mkdir()
    shutil.copy(cluster.config, lab.folder / ".slurm/config")

    def bare_srun() -> float:
        started = time.perf_counter()
        cluster.login.run("cd; srun echo first-output")
        return time.perf_counter() - started

    def clear() -> None:
        fleet.cli("down", "-y", "new")
        cluster.await_idle()

    floor = repeat(bare_srun, after=cluster.await_idle)
    report("A bare `srun`, on the login node", floor, "s", None)
    launches = repeat(lambda: to_first_output(fleet, "launch", "-yc", "new", "--infra", "slurm"), after=clear)
    report("`launch` to first output, on Slurm", launches, "s", round(statistics.median(floor) + 3, 2))


def main() -> None:
    with contextlib.closing(bed.Lab()) as lab:
        variables = {"SKYFLEET_RUNTIME_FOLDER": str(bed.RUNTIMES), "SSH_AUTH_SOCK": ""}
        with contextlib.closing(Standalone(lab.folder / "fleet", environment=variables)) as fleet:
            print("\n| What | Measured | Target |\n| --- | --- | --- |")
            pools(fleet, lab)
            slurm(fleet, lab)


if __name__ == "__main__":
    main()
