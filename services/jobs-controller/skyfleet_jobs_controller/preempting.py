"""Makes room for a refused attempt, by ending one of a lower priority in its workspace."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import Row, select, true
from sqlalchemy.orm import Session

from skyfleet.lifecycle.managed import Phase
from skyfleet.lifecycle.quotas import OverQuota
from skyfleet.platform.runtime import Runtime
from skyfleet.store import managed, wakes
from skyfleet.store.tables import ManagedAttempt, ManagedJob
from skyfleet_jobs_controller import sightings
from skyfleet_jobs_controller.advancing import Step
from skyfleet_jobs_controller.decisions.admission import SETTLING, may_preempt, victim_among
from skyfleet_jobs_controller.submissions import plan_of


def make_room(
    runtime: Runtime,
    session: Session,
    refused: Row[*tuple[Any, ...]],
    supplies: Collection[str],
    at: datetime,
) -> None:
    earlier = session.scalars(select(ManagedAttempt.state).filter_by(preempted_for=refused.id)).all()
    if not may_preempt(refused.state, earlier, at):
        if may_preempt(refused.state, earlier, later := at + SETTLING):
            wakes.admission(
                session, {"workspace_id": refused.workspace_id, "owner_id": refused.owner_id}, later
            )
        return
    is_own_quota = refused.state.over_quota and refused.state.over_quota.kind is OverQuota.USER
    lower = (
        select(ManagedAttempt.job_id, ManagedAttempt.state)
        .where(
            ManagedAttempt.workspace_id == refused.workspace_id,
            managed.is_open,
            managed.in_phase(Phase.PLACED),
        )
        .where(ManagedAttempt.priority < refused.priority, ManagedAttempt.pool_id.is_(None))
        .where(ManagedAttempt.owner_id == refused.owner_id if is_own_quota else true())
        .order_by(ManagedAttempt.priority, ManagedAttempt.job_number.desc())
    )
    candidates = session.execute(lower).all()
    position = victim_among([row.state for row in candidates], refused.state.over_quota, supplies)
    if position is None:
        return
    victim = candidates[position]
    # One that is locked is changing anyway, and there will be another refusal.
    if job := session.scalar(
        managed.locked(select(ManagedJob).filter_by(id=victim.job_id), skip_locked=True)
    ):
        rows, seen = sightings.read(session, job.id)
        if (row := rows.get(victim.state.task)) and row.state.phase is Phase.PLACED:
            row.preempted_for, row.state = (
                refused.id,
                row.state.model_copy(update={"preempted_by": refused.job_number}),
            )
            Step(runtime, session, job, plan_of(runtime, session, job.submission_id), at).take(rows, seen)
