"""A service's balancer and a pool, on a standalone fleet. It needs wrk."""

import json
import os
from pathlib import Path

from benchmarks import load
from skyfleet.bundle.bundles import Bundles
from tests.beds.engines import RUNTIMES
from tests.beds.standalone import Standalone

JOBS = 1000


def up(fleet: Standalone, folder: Path, name: str, listen: str, replicas: int = 1, **service: object) -> str:
    kinds = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    config = load.BACKEND.replace("PORT", listen).replace(
        "http {", "http {" + "".join(f"{k}_temp_path .;" for k in kinds)
    )
    run = f'echo "{"user root root;" * (os.geteuid() == 0)}{config}" >nginx.conf\n'
    run += f"{Bundles(RUNTIMES).nginx(print)} -p $PWD -e stderr -c nginx.conf"
    task = {"service": {"replicas": replicas, **service}, "resources": {"ports": 8080}, "run": run}
    (folder / "task.yaml").write_text(json.dumps(task))
    url = fleet.cli("serve", "up", "-y", "-n", name, folder / "task.yaml").out.split()[-1]
    await_replicas(fleet, name, replicas)
    return url.replace("localhost", "127.0.0.1")
