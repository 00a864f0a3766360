"""How an attempt has ended, and whether its task gets another."""

from dataclasses import dataclass
from datetime import timedelta

from skyfleet.lifecycle.managed import TaskState
from skyfleet.schemas.jobs import JobStatus
from skyfleet.schemas.managed import Cause, ManagedJobStatus
from skyfleet_jobs_controller.decisions.values import Sighting, TaskRules

# An attempt that runs for less than this is a setback. A few in a row are retried at once.
STEADY_SECONDS = 60
FREE_SETBACKS = 3
LONGEST_PAUSE_SECONDS = 300
# How the other ranks end once one has failed, so it counts only where there is no other failure.
KILLED = 137


@dataclass(frozen=True)
class Verdict:
    cause: Cause
    reason: str | None
    # None if the task is to be tried again.
    final: ManagedJobStatus | None = None
    uses_a_restart: bool = False


def verdict_on(seen: Sighting, rules: TaskRules, task: TaskState) -> Verdict | None:
    """None while the attempt may yet succeed. A silent agent is no reason to think otherwise."""
    run = seen.run
    if run and run.status is JobStatus.SUCCEEDED:
        return Verdict(Cause.SUCCEEDED, None, ManagedJobStatus.SUCCEEDED)
    # When a node goes, the other ranks often fail before we hear of it.
    if run and run.status in (JobStatus.FAILED, JobStatus.FAILED_SETUP) and None not in run.exit_codes:
        failures = set(run.exit_codes) - {0}
        if not (failures - {KILLED} or failures).isdisjoint(rules.recovery.recover_on_exit_codes):
            return Verdict(Cause.FAILED, run.reason)
        return _error(run.reason, ManagedJobStatus(run.status), rules, task)
    if seen.out_of_memory:
        return _error(seen.loss, ManagedJobStatus.FAILED, rules, task)
    if seen.ended_by_autodown and run:
        reason = "its cluster ended itself while the server was away, so the outcome is unknown"
        return Verdict(Cause.UNKNOWN, reason, ManagedJobStatus.FAILED)
    if seen.launch_error:
        # What has worked before may work again, as when someone renews the credentials.
        is_hopeless = not (seen.error_may_pass or task.started_at)
        return Verdict(
            Cause.LAUNCH_FAILED, seen.launch_error, ManagedJobStatus.FAILED_PRECHECKS if is_hopeless else None
        )
    if seen.loss or (run and run.status.is_final):
        return Verdict(Cause.LOST, seen.loss or (run and run.reason) or "it was ended from outside")
    return None


def pause_after(setbacks: int) -> timedelta:
    beyond = min(setbacks - FREE_SETBACKS, 16)
    return timedelta(seconds=min(2**beyond, LONGEST_PAUSE_SECONDS) if beyond > 0 else 0)


def _error(reason: str | None, status: ManagedJobStatus, rules: TaskRules, task: TaskState) -> Verdict:
    if task.restarts_on_errors < rules.recovery.max_restarts_on_errors:
        return Verdict(Cause.FAILED, reason, uses_a_restart=True)
    return Verdict(Cause.FAILED, reason, status)
