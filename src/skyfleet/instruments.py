"""The Prometheus metrics that a service counts as it works. `platform.gauges` has the fleet's state."""

import contextlib
from collections.abc import Iterator

from prometheus_client import Counter, Histogram, disable_created_metrics

from skyfleet.errors import SkyfleetError

disable_created_metrics()  # type: ignore[no-untyped-call]

LAUNCH_PHASE = Histogram(
    "skyfleet_launch_phase_seconds",
    "A launch's time in the queue, and in each step with its waits.",
    ["phase"],
    buckets=(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900),
)
LOCK_WAIT = Histogram(
    "skyfleet_lock_wait_seconds",
    "The time to take a lock in Postgres.",
    ["lock"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
REQUESTS_ENDED = Counter("skyfleet_requests_ended", "Requests that a worker has ended.", ["kind", "status"])
TAKEOVERS = Counter("skyfleet_takeovers", "Requests taken up in mid-step from a worker that had gone.")
PROVIDER_ERRORS = Counter(
    "skyfleet_provider_errors", "Calls that a provider failed or refused.", ["provider", "call", "error"]
)
RECOVERIES = Counter("skyfleet_recoveries", "Managed jobs' attempts that another replaced.", ["cause"])
# Prometheus sees no increase in a series that is born at 1.
for _cause in ("lost", "preempted", "failed"):
    RECOVERIES.labels(_cause)


@contextlib.contextmanager
def provider_call(provider: str, call: str) -> Iterator[None]:
    try:
        yield
    except (SkyfleetError, OSError) as error:
        PROVIDER_ERRORS.labels(provider, call, type(error).__name__).inc()
        raise
