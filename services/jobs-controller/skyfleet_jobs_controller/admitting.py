"""The one place where a workspace's jobs are let through: past `max_parallel`, and then to a provider."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import Row, Uuid, bindparam, func, select, true
from sqlalchemy.orm import Session

from skyfleet.lifecycle.managed import Phase
from skyfleet.platform.config import config_in
from skyfleet.platform.runtime import Runtime
from skyfleet.store import wakes
from skyfleet.store.database import now, take_turn
from skyfleet.store.managed import in_phase, locked
from skyfleet.store.tables import ManagedAttempt, ManagedJob, Waitlist
from skyfleet_jobs_controller import preempting, rivals, sightings
from skyfleet_jobs_controller.advancing import Step
from skyfleet_jobs_controller.decisions import admission
from skyfleet_jobs_controller.decisions.admission import MOST_AT_ONCE, Ticket
from skyfleet_jobs_controller.submissions import plan_of

RELEASED_AT_ONCE = 200

_workspace = bindparam("workspace_id", type_=Uuid)
_COLUMNS = (
    *(ManagedAttempt.job_id, ManagedAttempt.job_number, ManagedAttempt.waitlist_id),
    *(ManagedAttempt.priority, ManagedAttempt.is_gang, ManagedAttempt.state),
    *(ManagedAttempt.id, ManagedAttempt.workspace_id, ManagedAttempt.owner_id),
)
_is_ours = (Waitlist.workspace_id == _workspace) & (func.cardinality(Waitlist.supplies) > 0)  # no pool's
_WAITLISTS = select(Waitlist).where(_is_ours)
_SEEKING = select(*_COLUMNS).where(ManagedAttempt.workspace_id == _workspace, in_phase(Phase.SEEKING))
_front = (
    select(*_COLUMNS)
    .where(ManagedAttempt.waitlist_id == Waitlist.id, in_phase(Phase.QUEUED))
    .order_by(ManagedAttempt.priority.desc(), ManagedAttempt.job_number)
    .limit(MOST_AT_ONCE + 1)
    .lateral()
)
_FRONTS = select(_front).select_from(Waitlist).join(_front, true()).where(_is_ours)
_NEXT_WITH_HELD_JOBS = (
    select(ManagedJob.submission_id)
    .where(
        ManagedJob.workspace_id == _workspace, ManagedJob.held, ManagedJob.submission_id > bindparam("after")
    )
    .order_by(ManagedJob.submission_id)
    .limit(1)
)


def admit(runtime: Runtime, workspace_id: UUID) -> None:
    ours = {"workspace_id": workspace_id}
    with runtime.transaction() as session:
        take_turn(session, "admit", workspace_id)
        if not wakes.take(session, wakes.ADMIT, workspace_id):
            return
        moment = now(session)
        # In this order, so that an attempt which is refused meanwhile is seen twice, and not missed.
        seeking = {_ticket(row): row for row in session.execute(_SEEKING, ours)}
        queued = {_ticket(row): row for row in session.execute(_FRONTS, ours)}
        rows = session.scalars(_WAITLISTS, ours).all()
        waitlists = {
            w.id: admission.Waitlist(frozenset(w.supplies), w.streak, w.freed_at, w.claim) for w in rows
        }
        theirs, sharing = rivals.read(runtime, session, workspace_id)
        chosen = admission.choose(queued, list(seeking), waitlists, moment, sharing)
        by_job: dict[UUID, list[int]] = {}
        for ticket in chosen.admitted:
            by_job.setdefault(queued[ticket].job_id, []).append(ticket.task)
        admitted = locked(select(ManagedJob).where(ManagedJob.id.in_(by_job)))
        for job in session.scalars(admitted).all() if by_job else ():
            _launch(runtime, session, job, by_job[job.id], moment)
        # After those, since this skips a locked row and they wait for one.
        _release_held_jobs(runtime, session, workspace_id, moment)
        if chosen.wanting and config_in(runtime, session, workspace_id).tenants.preemption:
            for ticket in chosen.wanting:
                refused = queued.get(ticket) or seeking[ticket]
                preempting.make_room(runtime, session, refused, waitlists[ticket.waitlist].supplies, moment)
        claims_differ = any(row.claim != chosen.claims.get(row.id) for row in rows)
        if chosen.look_again_at and any(row.waiting != chosen.waiting.get(row.id) for row in rows):
            wakes.admission(session, rows[0].tenancy, chosen.look_again_at)
        for row in rows:
            row.waiting, row.claim = chosen.waiting.get(row.id), chosen.claims.get(row.id)
        rivals.tell(session, theirs, rows, claims_differ)


def _ticket(row: Row[*tuple[Any, ...]]) -> Ticket:
    state = row.state
    return Ticket(
        job=row.job_number,
        task=state.task,
        waitlist=row.waitlist_id,
        priority=row.priority,
        is_gang=row.is_gang,
        in_group=state.in_group,
        is_ready=state.phase is Phase.QUEUED,
        had_to_wait=state.had_to_wait,
        tried_at=state.admitted_at,
        tried=tuple(state.tried),
        retry_at=state.retry_at,
        over_quota=state.over_quota,
        size=state.size,
        yields_to=state.yields_to,
        queued_at=state.queued_at,
    )


def _launch(runtime: Runtime, session: Session, job: ManagedJob, tasks: Sequence[int], at: datetime) -> None:
    plan = plan_of(runtime, session, job.submission_id)
    rows, seen = sightings.read(session, job.id)
    queued = [index for index, row in rows.items() if row.state.phase is Phase.QUEUED]
    # A waitlist's front can end in the middle of a large group.
    admitted = [index for index in queued if plan.rules.is_group or index in tasks]
    if Step(runtime, session, job, plan, at).take(rows, seen, admitted):
        wakes.admission(session, job.tenancy)


def _release_held_jobs(runtime: Runtime, session: Session, workspace_id: UUID, at: datetime) -> None:
    after = UUID(int=0)
    while found := session.scalar(_NEXT_WITH_HELD_JOBS, {"workspace_id": workspace_id, "after": after}):
        after, plan = found, plan_of(runtime, session, found)
        unfinished = (ManagedJob.submission_id == found, ManagedJob.ended_at.is_(None))
        under_way = session.execute(select(func.count()).where(*unfinished, ~ManagedJob.held)).scalar_one()
        room = min((plan.request.max_parallel or 0) - under_way, RELEASED_AT_ONCE)
        held = (
            select(ManagedJob)
            .filter_by(workspace_id=workspace_id, submission_id=found)
            .where(ManagedJob.held)
        )
        released = session.scalars(locked(held, skip_locked=True).limit(max(room, 0))).all()
        for job in released:
            job.held = False
            Step(runtime, session, job, plan, at).take({}, {})
        if released:
            wakes.admission(session, released[0].tenancy)
