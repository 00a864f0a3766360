"""The whole fleet's state, read at each scrape. Every replica of the API gives the same."""

import contextlib
from collections.abc import Iterator, Mapping

import redis
import structlog
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from skyfleet.errors import SkyfleetError
from skyfleet.platform import vitals
from skyfleet.platform.runtime import Runtime
from skyfleet.store import quotas
from skyfleet.store.tables import Cluster, ManagedJob, Workspace

BLOB_PROBE_SECONDS = 15

log = structlog.get_logger()


class FleetGauges(Collector):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._blobs_answer = True

    def watch_blobs(self, runtime: Runtime) -> float:
        """A chore, since a store that hangs would outlast a scrape."""
        try:
            with contextlib.suppress(FileNotFoundError):
                runtime.blobs.open("absent").close()
            self._blobs_answer = True
        except (SkyfleetError, OSError):
            self._blobs_answer = False
        return BLOB_PROBE_SECONDS

    def describe(self) -> list[GaugeMetricFamily]:
        return []  # or registering would collect

    def collect(self) -> Iterator[GaugeMetricFamily]:
        answers = {"blobs": self._blobs_answer}
        for store, gauges in (("postgres", self._from_postgres()), ("redis", self._from_redis())):
            try:
                yield from gauges
                answers[store] = True
            except (SQLAlchemyError, redis.RedisError) as error:
                log.warning("gauges_not_read", store=store, error=str(error))
                answers[store] = False
        yield _by("store", "store_up", "Whether it answered when last asked.", answers)

    def _from_postgres(self) -> Iterator[GaugeMetricFamily]:
        runtime = self._runtime
        backlogs = vitals.backlogs(runtime).items()
        depths, ages = {q: each.depth for q, each in backlogs}, {q: each.age_seconds for q, each in backlogs}
        yield _by("queue", "queue_depth", "Work that is due, and that no worker has taken.", depths)
        yield _by("queue", "queue_age_seconds", "How long the oldest of it has been due.", ages)
        for name, table in (("clusters", Cluster), ("managed_jobs", ManagedJob)):
            counts = runtime.read(
                select(table.status, func.count()).filter_by(ended_at=None).group_by(table.status)
            )
            yield _by("status", name, "Those that have not ended.", {row[0]: row[1] for row in counts})
        yield _one("unheld_lines", "Clusters to which no replica listens.", vitals.unheld_lines(runtime))
        yield _one(
            "overdue_attempts",
            "Launches that ended long ago, and whose machines the provider has not let go.",
            vitals.overdue_attempts(runtime),
        )
        with runtime.transaction() as session:
            workspaces = session.execute(select(Workspace.name, Workspace.id).filter_by(is_removed=False))
            uses = [
                (name, quotas.use_in(session, its_id, with_spend=True)[quotas.WHOLE_WORKSPACE])
                for name, its_id in workspaces.all()
            ]
        hourly, monthly = {n: use.hourly_cost for n, use in uses}, {n: use.monthly_cost for n, use in uses}
        yield _by("workspace", "spend_dollars_per_hour", "What the machines held now cost.", hourly)
        yield _by("workspace", "month_spend_dollars", "Spent in this calendar month, by UTC.", monthly)

    def _from_redis(self) -> Iterator[GaugeMetricFamily]:
        healthy = vitals.healthy_replicas(self._runtime)
        # Not `service`, which a scraper on Kubernetes sets.
        yield _by("component", "healthy_replicas", "Those whose probe came back lately.", healthy)
        yield _one("orphans", "Machines with this server's tag and no record.", vitals.orphans(self._runtime))


def _one(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"skyfleet_{name}", meaning, value)


def _by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"skyfleet_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([str(key)], value)
    return gauge
