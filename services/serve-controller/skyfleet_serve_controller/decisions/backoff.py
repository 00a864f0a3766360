"""How soon replicas are tried again after others of their kind have failed."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from skyfleet.lifecycle.clock import Clock
from skyfleet.lifecycle.serving import ReplicaState, Setback
from skyfleet_serve_controller.decisions.health import Failure

# A failure after this long in service is a first one.
STEADY = timedelta(seconds=60)
# Each as a multiple of the first pause.
LONGEST_AFTER_A_SHORTAGE, LONGEST_AFTER_A_FAULT = 6, 60


def after(
    earlier: Setback | None, replica: ReplicaState, failure: Failure, reason: str, now: datetime
) -> Setback:
    """Those that were launched together count as one."""
    count = 1
    was_steady = replica.ready_at and now - replica.ready_at >= STEADY
    if earlier and earlier.is_shortage == failure.is_shortage and not was_steady:
        count = earlier.count + (replica.launched_at >= earlier.at)
    kind = replica.model_dump(include={"version", "is_fallback"})
    return Setback(**kind, count=count, at=now, reason=reason, is_shortage=failure.is_shortage)


def pause(setback: Setback, first: float) -> float:
    longest = LONGEST_AFTER_A_SHORTAGE if setback.is_shortage else LONGEST_AFTER_A_FAULT
    return 0 if setback.count == 1 else first * min(1 << min(setback.count - 2, 16), longest)


def allowed(
    lacking: int, setback: Setback | None, twins: Sequence[ReplicaState], first: float, clock: Clock
) -> int:
    """After the second failure, one goes ahead alone."""
    if not lacking or setback is None or setback.is_over or setback.count == 1:
        return lacking
    is_one_ahead = any(each.launched_at >= setback.at for each in twins)
    return int(not is_one_ahead and clock.is_past(setback.at, pause(setback, first)))
