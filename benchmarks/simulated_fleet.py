"""The real services, Postgres and Redis with their default settings, on simulated nodes."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from sqlalchemy import text

from tests.beds.engines import Postgres
from tests.beds.fleet import CORE, Fleet
from tests.beds.simulated_provider import Simulation

LOG_SECONDS = 60
PATIENCE_SECONDS = 3600


@dataclass
class SimulatedFleet:
    fleet: Fleet
    postgres: Postgres
    simulation: Simulation

    def parts(self) -> dict[str, list[psutil.Process]]:
        services = {name: [psutil.Process(each[0].pid)] for name, each in self.fleet.processes.items()}
        return services | {"Postgres": self.postgres.processes(), "Redis": self.fleet.redis.processes()}

    def processes(self) -> list[psutil.Process]:
        return [process for part in self.parts().values() for process in part]

    def count(self, table: str, condition: str) -> int:
        """On a kept connection, since each new one would take from the cores that are being measured."""
        return self.fleet.runtime.read(text(f"SELECT count(*) FROM {table} WHERE {condition}"))[0][0]


@contextlib.contextmanager
def simulated_fleet(
    while_starting: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
    log_seconds: float = LOG_SECONDS,
) -> Iterator[SimulatedFleet]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        simulation = stack.enter_context(contextlib.closing(Simulation(folder / "cloud", 2, log_seconds)))
        (folder / "fleet").mkdir()
        with while_starting():
            postgres = Postgres(folder / "postgres")
            stack.callback(postgres.stop)
            defaults = {"survey_seconds": 5, "retry_until_up_seconds": 10, "requests_per_second": 100}
            fleet = stack.enter_context(contextlib.closing(Fleet(folder / "fleet", postgres, **defaults)))
            fleet.environment |= simulation.environment
            fleet.enrol("alice", "default", fleet.token, providers=["simulated"])
            fleet.start(*CORE)
        fleet.cli("jobs", "launch", "-y", "sleep 0")
        yield SimulatedFleet(fleet, postgres, simulation)


def seconds_until(reached: Callable[[], bool], started: float) -> float:
    while not reached():
        if time.perf_counter() - started > PATIENCE_SECONDS:
            raise SystemExit("it never got there")
        time.sleep(max(0.1, (time.perf_counter() - started) / 100))
    return time.perf_counter() - started
