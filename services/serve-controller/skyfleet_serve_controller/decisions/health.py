"""A replica's status, from what has been seen of it."""

from dataclasses import dataclass

from skyfleet.lifecycle.clock import Clock
from skyfleet.lifecycle.serving import ReplicaState
from skyfleet.schemas.serving import ReplicaStatus as Status
from skyfleet.task.service import ReadinessProbe
from skyfleet_serve_controller.decisions.values import Sighting


@dataclass(frozen=True)
class Failure:
    status: Status
    reason: str
    is_shortage: bool = False


def follow(
    replica: ReplicaState, seen: Sighting, probe: ReadinessProbe | None, clock: Clock
) -> Failure | None:
    """Changes it. A worker has no probe, and is given up only on its provider's word."""
    if seen.launch_error:
        return Failure(Status.FAILED_PROVISION, seen.launch_error, seen.is_shortage)
    if seen.script_error:
        return Failure(Status.FAILED, _with_clash(seen.script_error, seen))
    if seen.loss:
        return Failure(Status.PREEMPTED, seen.loss, is_shortage=True)
    if not seen.has_started:
        replica.status, replica.reason = (
            Status.PROVISIONING if seen.granted else Status.PENDING,
            seen.progress,
        )
        return None
    replica.started_at = replica.started_at or clock.now
    replica.failing_since = replica.failing_since or clock.now if seen.answer else None
    if seen.answer == "":
        replica.status, replica.reason, replica.ready_at = Status.READY, None, replica.ready_at or clock.now
    elif not replica.ready_at:
        replica.status, replica.reason = Status.STARTING, seen.answer and _with_clash(seen.answer, seen)
        if probe and replica.reason and clock.is_past(replica.started_at, probe.initial_delay_seconds):
            late = f"it was not ready within its initial_delay_seconds of {probe.initial_delay_seconds:g}"
            return Failure(Status.FAILED_INITIAL_DELAY, f"{late}: {replica.reason}")
    elif seen.answer:
        replica.status, replica.reason = Status.NOT_READY, seen.answer
        if probe and clock.is_past(
            replica.failing_since, limit := probe.consecutive_failure_threshold_timeout
        ):
            return Failure(Status.FAILED_PROBING, f"it failed its probe for {limit:g} s: {seen.answer}")
    return None


def _with_clash(reason: str, seen: Sighting) -> str:
    return f"{reason}; {seen.clash}" if seen.clash else reason
