"""One step of one job: lock its row, read, decide, and write, all in one transaction."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from uuid import UUID

from sqlalchemy import bindparam, func, update
from sqlalchemy.orm import Session

from skyfleet.instruments import RECOVERIES
from skyfleet.lifecycle.managed import Phase
from skyfleet.platform.runtime import Runtime
from skyfleet.schemas.events import Subject
from skyfleet.schemas.managed import EventKind
from skyfleet.store import events, managed, wakes
from skyfleet.store.database import now, signals
from skyfleet.store.tables import JobEvent, ManagedAttempt, ManagedJob, Waitlist
from skyfleet_jobs_controller import callbacks, sightings
from skyfleet_jobs_controller.decisions import admission
from skyfleet_jobs_controller.decisions.job import admit, decide
from skyfleet_jobs_controller.decisions.values import Capacity, Decision, Event, Job, Sighting
from skyfleet_jobs_controller.filing import Filing
from skyfleet_jobs_controller.submissions import Plan, plan_of

_LONGEST_STREAK = admission.MOST_AT_ONCE * admission.GRANTS_PER_WIDENING
_BATCHING = timedelta(seconds=0.2)
_waitlist = update(Waitlist).where(Waitlist.id == bindparam("waitlist"))
_WAITLIST_NEWS = {
    Capacity.GRANTED: _waitlist.where(Waitlist.streak < _LONGEST_STREAK).values(streak=Waitlist.streak + 1),
    Capacity.SHORT: _waitlist.values(streak=0),
    Capacity.FREED: _waitlist.values(freed_at=func.clock_timestamp()),
}


def advance(runtime: Runtime, job_id: UUID) -> None:
    with runtime.transaction() as session:
        job = session.scalars(managed.LOCK, {"id": job_id}).one_or_none()
        if not wakes.take(session, wakes.ADVANCE_JOB, job_id) or job is None or job.ended_at:
            return
        attempts, seen = sightings.read(session, job_id)
        step = Step(runtime, session, job, plan_of(runtime, session, job.submission_id), now(session))
        if step.take(attempts, seen):
            wakes.admission(session, job.tenancy)


class Step:
    """For a job whose row this session has locked, or has just made."""

    def __init__(self, runtime: Runtime, session: Session, job: ManagedJob, plan: Plan, at: datetime) -> None:
        self._session, self._job, self._plan, self._at = session, job, plan, at
        self._filing = Filing(runtime, session, job, plan)

    def take(
        self, rows: Mapping[int, ManagedAttempt], seen: Mapping[int, Sighting], admitted: Sequence[int] = ()
    ) -> bool:
        """True if admission has something new to consider."""
        job, phases = self._job, {row.id: row.state.phase for row in rows.values()}
        phases |= {rows[index].id: Phase.SEEKING for index in admitted}
        state = Job(
            job.tasks, {index: row.state for index, row in rows.items()}, job.cancel_requested, job.held
        )
        seen = {**dict.fromkeys(admitted, Sighting()), **seen}
        decision = decide(self._plan.rules, admit(state, admitted, self._at), seen, self._at)
        current = self._record_attempts(rows, decision)
        self._record_job(decision, rows)
        frees_a_held_job = bool(job.ended_at and self._plan.request.max_parallel)
        if pool_id := self._plan.pool_id:
            self._file_in_pool(rows, seen, admitted)
            if decision.ended or any(row.id not in phases for row in current):
                wakes.add(self._session, job.tenancy, wakes.DISPATCH, pool_id)
            return frees_a_held_job
        for index in admitted:
            self._filing.launch(rows[index], refusals=max(row.state.refusals for row in rows.values()))
        for index in decision.clear:
            self._filing.down(rows[index])
        for join in decision.joins:
            self._filing.join(rows[join.task], join)
        moved = [(phases.get(row.id), row.state.phase) for row in {*rows.values(), *current}]
        is_news = [self._tell_waitlist(rows[index], news) for index, news in dict.fromkeys(decision.capacity)]
        for before, after in moved:
            is_granted = before is Phase.SEEKING and after is Phase.PLACED and decision.capacity
            is_news.append(before is not after and before is not Phase.PLACED and not is_granted)
        return any(is_news) or frees_a_held_job

    def note(self, event: Event, logs_of: ManagedAttempt | None = None) -> None:
        row = JobEvent(**self._job.tenancy, **vars(event), job_id=self._job.id)
        if logs_of:
            row.cluster_id, row.cluster_job_id = logs_of.cluster_id, logs_of.state.cluster_job_id
        self._session.add(row)

    def _file_in_pool(
        self, rows: Mapping[int, ManagedAttempt], seen: Mapping[int, Sighting], admitted: Sequence[int]
    ) -> None:
        for index, row in rows.items():
            if index in admitted:
                self._filing.run_on_worker(row)
            if row.state.phase is Phase.CLEARING:
                self._filing.withdraw(row, seen[index].run)

    def _record_attempts(
        self, rows: Mapping[int, ManagedAttempt], decision: Decision
    ) -> list[ManagedAttempt]:
        job, plan, current = self._job, self._plan, []
        for state in decision.ended:
            rows[state.task].state, rows[state.task].phase = state, state.phase
        if decision.ended:
            self._session.flush()  # a task has one open attempt at most
        for index, state in decision.job.attempts.items():
            row = rows.get(index)
            if row is None or row.phase is Phase.ENDED:
                row = ManagedAttempt(
                    **job.tenancy,
                    id=uuid.uuid4(),
                    job_id=job.id,
                    task=index,
                    waitlist_id=plan.waitlist_ids[index],
                    priority=plan.priority,
                    job_number=job.number,
                    pool_id=plan.pool_id,
                    is_gang=state.num_nodes > 1 or plan.rules.is_group,
                )
                self._session.add(row)
            row.state, row.phase = state, state.place_in_admission
            current.append(row)
        return current

    def _record_job(self, decision: Decision, rows: Mapping[int, ManagedAttempt]) -> None:
        job, before, tasks = self._job, self._job.tasks, decision.job.tasks
        for event in decision.events:
            has_logs = event.kind is EventKind.STARTED and event.task is not None
            self.note(event, rows[event.task or 0] if has_logs else None)
        if decision.events or tasks != before or decision.status is not job.status:
            signals(self._session).topics.add(managed.topic(job.id))
        if decision.status is not job.status:
            about = {"job_id": job.number, "name": job.name, "reason": decision.reason}
            events.add(self._session, job.tenancy, Subject.JOB, decision.status, **about)
        job.tasks, job.status, job.reason = tasks, decision.status, decision.reason
        for attempt in [*decision.ended, *decision.job.attempts.values()]:
            if attempt.cause and tasks[attempt.task].recoveries > before[attempt.task].recoveries:
                RECOVERIES.labels(attempt.cause).inc()
        job.recoveries, job.cost = sum(t.recoveries for t in tasks), sum(t.cost for t in tasks)
        job.infra = next((task.offer.infra for task in reversed(tasks) if task.offer), None)
        callbacks.file_for_changes(self._session, job, self._plan, before, rows)
        if decision.status.is_terminal():
            job.ended_at, job.held = self._at, False
            self.note(Event(f"The job has ended: {decision.status}."))
        timer_is_early_enough = job.timer_at and self._at < job.timer_at <= (
            decision.look_again_at or self._at
        )
        if decision.look_again_at and not timer_is_early_enough:
            job.timer_at = decision.look_again_at
            wakes.add(self._session, job.tenancy, wakes.ADVANCE_JOB, job.id, decision.look_again_at)

    def _tell_waitlist(self, attempt: ManagedAttempt, news: Capacity) -> bool:
        """False for one more grant of many, which admission can hear of with the next few."""
        changed = self._session.connection().execute(_WAITLIST_NEWS[news], {"waitlist": attempt.waitlist_id})
        if changed.rowcount or attempt.is_gang:
            return True
        wakes.admission(self._session, self._job.tenancy, self._at + _BATCHING)
        return False
