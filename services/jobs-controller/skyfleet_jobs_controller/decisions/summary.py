"""The statuses of a job and its tasks, and the reasons in plain words."""

from collections.abc import Mapping

from skyfleet.lifecycle.managed import AttemptState, Phase, outcome
from skyfleet.schemas.managed import Cause
from skyfleet.schemas.managed import ManagedJobStatus as Status
from skyfleet_jobs_controller.decisions.values import Decision, Job, Rules, Sighting

_ENDINGS = {
    Cause.SUCCEEDED: "Succeeded",
    Cause.FAILED: "Failed",
    Cause.LOST: "Lost a node",
    Cause.PREEMPTED: "Preempted",
    Cause.LAUNCH_FAILED: "Could not launch",
    Cause.UNKNOWN: "Not heard from",
    Cause.CANCELLED: "Cancelled",
    Cause.TIMED_OUT: "Timed out",
}


def describe_end(attempt: AttemptState) -> str:
    words = [attempt.cause and _ENDINGS[attempt.cause], attempt.reason]
    return ": ".join(filter(None, words)).rstrip(".") + "."


def summed_up(rules: Rules, decision: Decision, seen: Mapping[int, Sighting]) -> Decision:
    job = decision.job
    for index, task in enumerate(job.tasks):
        if not task.status.is_terminal():
            task.status, task.reason = _of_task(rules, job, index, seen.get(index) or Sighting())
    primaries = [index for index, each in enumerate(rules.tasks) if each.is_primary]
    statuses = [job.tasks[index].status for index in primaries]
    if not all(status.is_terminal() for status in statuses):
        active = (Status.RECOVERING, Status.RUNNING, Status.STARTING, Status.PENDING)
        decision.status = next(status for status in active if status in statuses)
    elif job.attempts or not all(task.status.is_terminal() for task in job.tasks):
        is_cancelled = job.cancel_requested and outcome(statuses) is Status.CANCELLED
        decision.status = Status.CANCELLING if is_cancelled else Status.WINDING_DOWN
        troubles = [seen[index].trouble for index in job.attempts if index in seen]
        decision.reason = next(filter(None, troubles), None)
        return decision
    else:
        decision.status = outcome(statuses)
    telling = primaries[statuses.index(decision.status)]
    if reason := job.tasks[telling].reason:
        decision.reason = f"{rules.tasks[telling].name}: " * (len(rules.tasks) > 1) + reason
    return decision


def _of_task(rules: Rules, job: Job, index: int, seen: Sighting) -> tuple[Status, str | None]:
    task, attempt = job.tasks[index], job.attempts.get(index)
    if attempt and attempt.phase in (Phase.SEEKING, Phase.PLACED):
        if attempt.started_at:
            return Status.RUNNING, seen.trouble and f"unreachable, and waited for: {seen.trouble}"
        waits_for_peers = rules.is_group and seen.addresses and attempt.peers is None
        reason = "waiting for the rest of its group" if waits_for_peers else seen.trouble
        return Status.RECOVERING if task.started_at else Status.STARTING, reason
    waiting = Status.RECOVERING if task.started_at else Status.PENDING
    if job.held:
        return waiting, "its sweep is at max_parallel"
    if attempt and attempt.phase is Phase.QUEUED:
        return waiting, None
    if attempt and seen.trouble:
        return waiting, seen.trouble
    earlier = [other for other in rules.tasks[index].depends_on if not job.tasks[other].status.is_terminal()]
    if earlier:
        return waiting, f"waiting for {', '.join(rules.tasks[other].name for other in earlier)}"
    return waiting, task.reason if task.not_before else None
