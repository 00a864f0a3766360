"""The decision function: from a job's rules, its state and what has been seen, to what it becomes."""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from skyfleet.lifecycle.clock import Clock
from skyfleet.lifecycle.managed import AttemptState, Phase, TaskState
from skyfleet.schemas.managed import Cause, EventKind
from skyfleet.schemas.managed import ManagedJobStatus as Status
from skyfleet_jobs_controller.decisions import recovery, summary
from skyfleet_jobs_controller.decisions.recovery import Verdict
from skyfleet_jobs_controller.decisions.values import Capacity, Decision, Event, Job, Join, Rules, Sighting

# The pause after a refusal grows to this many times the first.
LONGEST_RETRY_FACTOR = 6

_ADMITTED = (Phase.SEEKING, Phase.PLACED)


def decide(rules: Rules, job: Job, seen: Mapping[int, Sighting], now: datetime) -> Decision:
    """`seen` has, by task, each attempt that has been admitted and is not back in the queue."""
    deciding = _Deciding(rules, job, seen, now)
    for attempt in list(deciding.attempts.values()):
        if attempt.phase in _ADMITTED:
            deciding.follow(attempt, seen[attempt.task])
    while deciding.enforce_limits():
        pass
    deciding.keep_the_group_whole()
    deciding.release_cleared()
    deciding.queue_what_is_ready()
    deciding.join_the_group()
    deciding.decision.look_again_at = deciding.clock.look_again_at
    return summary.summed_up(rules, deciding.decision, seen)


def admit(job: Job, tasks: Sequence[int], now: datetime) -> Job:
    job = _copy(job)
    for index in tasks:
        job.attempts[index].phase, job.attempts[index].admitted_at = Phase.SEEKING, now
    return job


def retried(rules: Rules, tasks: list[TaskState]) -> list[TaskState]:
    """What has succeeded stands, except in a group, whose tasks need one another."""
    kept = {"attempts", "recoveries", "run_seconds", "cost", "offer"}
    return [
        task
        if task.status is Status.SUCCEEDED and not rules.is_group
        else TaskState(**task.model_dump(include=kept), forgiven_seconds=task.run_seconds)
        for task in tasks
    ]


def _copy(job: Job) -> Job:
    return dataclasses.replace(
        job,
        tasks=[task.model_copy() for task in job.tasks],
        attempts={index: attempt.model_copy() for index, attempt in job.attempts.items()},
    )


class _Deciding:
    def __init__(self, rules: Rules, job: Job, seen: Mapping[int, Sighting], now: datetime) -> None:
        self.rules, self.seen, self.now = rules, seen, now
        self.clock = Clock(now)
        self.decision = Decision(_copy(job))
        self.tasks, self.attempts = self.decision.job.tasks, self.decision.job.attempts

    def follow(self, attempt: AttemptState, seen: Sighting) -> None:
        task = self.tasks[attempt.task]
        if seen.awaits_capacity and not attempt.had_to_wait:
            attempt.had_to_wait = True
            self.decision.capacity.append((attempt.task, Capacity.SHORT))
        if seen.granted and attempt.phase is Phase.SEEKING:
            attempt.phase, attempt.placed_at = Phase.PLACED, self.now
            self.decision.capacity += [(attempt.task, Capacity.GRANTED)] * (not attempt.had_to_wait)
        if seen.granted and seen.granted != attempt.offer:
            task.offer = attempt.offer = seen.granted
            task.worker = attempt.worker
            machines = f"worker {task.worker}" if task.worker else seen.granted.describe(attempt.num_nodes)
            self._say(attempt, f"Placed on {seen.granted.infra}: {machines}.")
        if seen.run and seen.run.started_at and not attempt.started_at:
            attempt.cluster_job_id = seen.run.number
            attempt.started_at = self._within(attempt.admitted_at, seen.run.started_at)
            task.started_at, task.waiting_since = task.started_at or attempt.started_at, None
            self._say(attempt, "Started.", EventKind.STARTED)
        if seen.refused_by or seen.over_quota:
            self._refused(attempt, seen)
        elif verdict := recovery.verdict_on(seen, self.rules.tasks[attempt.task], task) or _preemption(
            attempt
        ):
            self._end_attempt(attempt, verdict, seen.run.ended_at if seen.run else None)
            if verdict.final:
                self._conclude(attempt.task, verdict)
            else:
                self._try_again(attempt, verdict)

    def enforce_limits(self) -> bool:
        """True if it ended a task, which may decide the fate of others."""
        for index, task in enumerate(self.tasks):
            if not task.status.is_terminal() and (verdict := self._reason_to_stop(index)):
                if (attempt := self.attempts.get(index)) and attempt.cause is None:
                    self._end_attempt(attempt, verdict)
                elif verdict.cause is Cause.TIMED_OUT:
                    self.decision.events.append(Event(f"Timed out: {verdict.reason}.", index))
                self._conclude(index, verdict)
                return True
        return False

    def keep_the_group_whole(self) -> None:
        """Until a group has started, it holds all of its machines or gives all of them back."""
        wanted = [self.attempts.get(index) for index in self._unfinished()]
        if not self._is_forming or all(attempt and attempt.phase in _ADMITTED for attempt in wanted):
            return
        refused = next((a for a in self.attempts.values() if a.phase is Phase.CLEARING and a.retry_at), None)
        for attempt in wanted:
            if attempt and attempt.phase in _ADMITTED:
                attempt.refusals += 1
                self._clear(attempt)
                attempt.retry_at, attempt.tried = (refused.retry_at, refused.tried) if refused else (None, [])
                attempt.over_quota = refused.over_quota if refused else None

    def release_cleared(self) -> None:
        for index, attempt in list(self.attempts.items()):
            if attempt.phase is not Phase.CLEARING or self._holds_machines(index):
                continue
            task = self.tasks[index]
            if attempt.cause:
                run = self.seen[index].run if index in self.seen else None
                if run and run.started_at and not attempt.started_at:
                    attempt.started_at, attempt.cluster_job_id = attempt.ended_at, run.number
                    self._say(attempt, "It had started meanwhile.", EventKind.STARTED)
                if run and attempt.started_at and not run.is_settled:
                    self._say(
                        attempt, "The end of its output may be missing: its head node did not hand it over."
                    )
                attempt.phase, attempt.released_at = Phase.ENDED, self.now
                task.cost += attempt.cost(self.now)
                self.decision.ended.append(self.attempts.pop(index))
                self.decision.capacity += [(index, Capacity.FREED)] * bool(attempt.placed_at)
            else:
                task.cost += attempt.cost(self.now)
                attempt.placed_at = attempt.offer = None

    def queue_what_is_ready(self) -> None:
        ready = [index for index in self._unfinished() if self._is_ready(index)]
        if self._is_forming and ready != self._unfinished():
            return
        for index in ready:
            task = self.tasks[index]
            task.waiting_since, task.not_before = task.waiting_since or self.now, None
            if attempt := self.attempts.get(index):
                attempt.phase = Phase.QUEUED
            else:
                task.attempts += 1
                self.attempts[index] = AttemptState(
                    task=index,
                    number=task.attempts,
                    num_nodes=self.rules.tasks[index].num_nodes,
                    size=self.rules.tasks[index].num_nodes * (self.rules.tasks[index].gpus_per_node or 1),
                    queued_at=self.now,
                    yields_to=task.preempted_by,
                    in_group=self.rules.is_group,
                )
            self.clock.is_past(task.waiting_since, self.rules.tasks[index].max_wait)

    def join_the_group(self) -> None:
        up = {
            index: self.seen[index].addresses
            for index, attempt in self.attempts.items()
            if attempt.phase is Phase.PLACED and self.seen[index].addresses
        }
        if not self.rules.is_group or (self._is_forming and sorted(up) != self._unfinished()):
            return
        peers = {
            f"{self.rules.tasks[index].name}-{node}.{self.rules.name}": address
            for index, addresses in up.items()
            for node, address in enumerate(addresses)
            if self.rules.inter_connection
        }
        for index in up:
            attempt = self.attempts[index]
            if attempt.peers is None or not peers.items() <= attempt.peers.items():
                self.decision.joins.append(Join(index, peers, start=attempt.peers is None))
                attempt.peers, self.tasks[index].has_joined = peers, True

    @property
    def _is_forming(self) -> bool:
        return self.rules.is_group and not any(task.has_joined for task in self.tasks)

    def _unfinished(self) -> list[int]:
        return [index for index, task in enumerate(self.tasks) if not task.status.is_terminal()]

    def _holds_machines(self, index: int) -> bool:
        return index in self.seen and self.seen[index].holds_machines

    def _is_ready(self, index: int) -> bool:
        if attempt := self.attempts.get(index):
            return attempt.phase is Phase.CLEARING and not attempt.cause and not self._holds_machines(index)
        earlier = [self.tasks[other].status for other in self.rules.tasks[index].depends_on]
        not_before = self.tasks[index].not_before
        return (
            not self.decision.job.held
            and all(status is Status.SUCCEEDED for status in earlier)
            and (not_before is None or self.clock.is_past(not_before, 0))
        )

    def _reason_to_stop(self, index: int) -> Verdict | None:
        rules, task, attempt = self.rules.tasks[index], self.tasks[index], self.attempts.get(index)
        if self.decision.job.cancel_requested or task.cancel_requested:
            return _cancelled(None)
        needed = range(len(self.tasks)) if self._is_forming else rules.depends_on
        for other in needed:
            status = self.tasks[other].status
            is_spared = self._is_forming and self.tasks[other].cancel_requested
            if self._is_forming and status.is_failed():
                reason = f"task {self.rules.tasks[other].name} could not start: {self.tasks[other].reason}"
                return Verdict(Cause.CANCELLED, reason, status)
            if status.is_terminal() and status is not Status.SUCCEEDED and not is_spared:
                return _cancelled(f"task {self.rules.tasks[other].name} did not succeed")
        primaries = [each for each, its in zip(self.tasks, self.rules.tasks, strict=True) if its.is_primary]
        if not rules.is_primary and all(each.status.is_terminal() for each in primaries):
            delay = rules.termination_delay * all(each.status is Status.SUCCEEDED for each in primaries)
            if self.clock.is_past(max(each.ended_at or self.now for each in primaries), delay):
                return _cancelled("the primary tasks have ended")
        if rules.max_duration:
            left = rules.max_duration - (task.run_seconds - task.forgiven_seconds)
            since = attempt.started_at if attempt and not attempt.cause else None
            if left <= 0 or self.clock.is_past(since, left):
                reason = f"it ran for its max_duration of {rules.max_duration} s"
                return Verdict(Cause.TIMED_OUT, reason, Status.FAILED)
        is_up = attempt and attempt.phase is Phase.PLACED and self.seen[index].is_up
        if not is_up and self.clock.is_past(task.waiting_since, rules.max_wait):
            why = "; ".join(
                [f"it had no machines within its max_wait of {rules.max_wait} s", *_tried(attempt)]
            )
            return Verdict(Cause.TIMED_OUT, why, Status.FAILED_NO_RESOURCE)
        return None

    def _refused(self, attempt: AttemptState, seen: Sighting) -> None:
        if seen.over_quota and not attempt.over_quota:
            self._say(attempt, f"Waiting for {seen.over_quota.reason}.")
        attempt.over_quota = seen.over_quota
        if seen.refused_by and list(seen.refused_by) != attempt.tried:
            self._say(attempt, f"No capacity on {'; '.join(seen.refused_by)}. It will keep trying.")
        attempt.refusals, attempt.tried = attempt.refusals + 1, list(seen.refused_by)
        pause = self.rules.retry_seconds * min(attempt.refusals, LONGEST_RETRY_FACTOR)
        attempt.retry_at = self.now + timedelta(seconds=pause)
        self.decision.capacity.append((attempt.task, Capacity.SHORT))
        self._clear(attempt)

    def _clear(self, attempt: AttemptState) -> None:
        if attempt.phase in _ADMITTED and self._holds_machines(attempt.task):
            self.decision.clear.append(attempt.task)
        attempt.phase = Phase.CLEARING

    def _end_attempt(self, attempt: AttemptState, verdict: Verdict, at: datetime | None = None) -> None:
        attempt.cause, attempt.reason = verdict.cause, verdict.reason
        attempt.ended_at = self._within(attempt.started_at or attempt.queued_at, at or self.now)
        self.tasks[attempt.task].run_seconds += attempt.run_seconds(self.now)
        self._clear(attempt)
        self._say(attempt, summary.describe_end(attempt), EventKind.ENDED)

    def _try_again(self, attempt: AttemptState, verdict: Verdict) -> None:
        task = self.tasks[attempt.task]
        task.reason, task.preempted_by = verdict.reason, attempt.preempted_by
        task.recoveries += bool(attempt.started_at)
        task.restarts_on_errors += verdict.uses_a_restart
        task.lost_from = attempt.offer if verdict.cause is Cause.LOST else task.lost_from
        is_steady = (
            verdict.cause is Cause.PREEMPTED or attempt.run_seconds(self.now) >= recovery.STEADY_SECONDS
        )
        task.setbacks = 0 if is_steady else task.setbacks + 1
        task.not_before = self.now + recovery.pause_after(task.setbacks)

    def _conclude(self, index: int, verdict: Verdict) -> None:
        task = self.tasks[index]
        task.status, task.reason, task.ended_at = verdict.final or task.status, verdict.reason, self.now

    def _within(self, earliest: datetime | None, reported: datetime) -> datetime:
        """A node's clock may be anything."""
        return min(max(earliest or reported, reported), self.now)

    def _say(self, attempt: AttemptState, message: str, kind: EventKind = EventKind.NOTE) -> None:
        self.decision.events.append(Event(message, attempt.task, attempt.number, kind))


def _cancelled(reason: str | None) -> Verdict:
    return Verdict(Cause.CANCELLED, reason, Status.CANCELLED)


def _preemption(attempt: AttemptState) -> Verdict | None:
    if attempt.preempted_by is None:
        return None
    return Verdict(Cause.PREEMPTED, f"job {attempt.preempted_by}, of a higher priority, needed its machines")


def _tried(attempt: AttemptState | None) -> list[str]:
    if attempt and attempt.over_quota:
        return [f"over {attempt.over_quota.reason}"]
    return [f"tried {place}" for place in attempt.tried] if attempt else []
