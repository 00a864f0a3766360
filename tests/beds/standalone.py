"""A standalone fleet, driven only through the CLI."""

import contextlib
import json

import psutil

from skyfleet.client.api import Client
from skyfleet.client.server import Server
from skyfleet.providers.local.node import LocalNode, kill_processes
from tests.beds.cli import SKYFLEET, Cli, clean_environment
from tests.beds.engines import path_with_engines
from tests.beds.processes import is_alive
from tests.beds.waiting import eventually


class Standalone:
    def __init__(self, home, program=SKYFLEET, environment=None, **options):
        self.home = home
        variables = {
            "SKYFLEET_HOME": str(home),
            "HOME": str(home.parent),
            "PATH": path_with_engines(),
            **(environment or {}),
        }
        self.cli = Cli(clean_environment() | variables, program, **options)

    def pids(self):
        """Of the supervisor and its children, by name."""
        children = json.loads((self.home / "run/processes.json").read_text())
        supervisor = json.loads((self.home / "run/running.json").read_text())["pid"]
        return {"supervisor": supervisor} | {name: child["pid"] for name, child in children.items()}

    def client(self):
        endpoint, token = self.cli.json("api", "info")["endpoint"], self.cli("api", "token").out.strip()
        return Client(Server(endpoint, token, is_standalone=True))

    def processes(self):
        supervisor = psutil.Process(self.pids()["supervisor"])
        return [supervisor, *supervisor.children(recursive=True)]

    def crash(self):
        processes = self.processes()
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    act(process)
        eventually(lambda: not any(is_alive(process.pid) for process in processes))

    def nodes(self):
        return [
            node for root in self.home.glob("nodes/*/") if root.is_dir() for node in LocalNode.all_in(root)
        ]

    def close(self):
        self.cli("api", "stop")
        for node in self.nodes():
            kill_processes(node.folder.parent, node.attempt_id)
