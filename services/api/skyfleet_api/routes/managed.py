from collections.abc import AsyncIterator, Sequence
from typing import Annotated

import fastapi
from fastapi import APIRouter, Header, Query
from fastapi.responses import StreamingResponse
from pydantic import Field
from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session

from skyfleet.errors import InvalidError
from skyfleet.platform.wakeups import Wakeups
from skyfleet.schemas.common import MAX_PAGE_SIZE, Page
from skyfleet.schemas.jobs import MAX_JOB_ID
from skyfleet.schemas.managed import JobAttempt, JobFilter, ManagedJob, Sweep
from skyfleet.store import managed, tables
from skyfleet.store.database import now
from skyfleet.store.identity import Caller
from skyfleet.store.paging import page
from skyfleet.task import infra
from skyfleet_api import managed_views, sse
from skyfleet_api.access import CallerDep, RuntimeDep
from skyfleet_api.parameters import MAX_BIGINT, Cursor, JobNumber, Limit

router = APIRouter(tags=["managed jobs"])


EVENTS_PER_QUERY = 500
RECHECK_SECONDS = 5


class PagedFilter(JobFilter):
    cursor: int | None = Field(None, ge=0, le=MAX_JOB_ID, description="The last page's `next_cursor`.")
    limit: int = Field(100, ge=1, le=MAX_PAGE_SIZE)


@router.get("/jobs")
def list_managed_jobs(
    runtime: RuntimeDep, caller: CallerDep, wanted: Annotated[PagedFilter, Query()]
) -> Page[ManagedJob]:
    """Newest first."""
    query = select(tables.ManagedJob).where(*_conditions(caller, wanted))
    with runtime.transaction() as session:
        rows, more = page(session, query, tables.ManagedJob.number, wanted.cursor, wanted.limit)
        return Page[ManagedJob](items=managed_views.jobs(session, rows), next_cursor=more)


@router.get("/sweeps")
def list_sweeps(
    runtime: RuntimeDep, caller: CallerDep, wanted: Annotated[PagedFilter, Query()]
) -> Page[Sweep]:
    """Newest first."""
    sweep = tables.Submission
    has_such_a_job = exists().where(tables.ManagedJob.submission_id == sweep.id, *_conditions(caller, wanted))
    query = select(sweep).where(sweep.workspace_id == caller.workspace_id, sweep.is_sweep, has_such_a_job)
    with runtime.transaction() as session:
        rows, more = page(session, query, sweep.first_number, wanted.cursor, wanted.limit)
        return Page[Sweep](items=managed_views.sweeps(session, rows), next_cursor=more)


@router.get("/jobs/{job_id}")
def get_managed_job(runtime: RuntimeDep, caller: CallerDep, job_id: JobNumber) -> ManagedJob:
    with runtime.transaction() as session:
        return managed_views.jobs(session, [managed.get(session, caller.workspace_id, job_id)])[0]


@router.get("/jobs/{job_id}/attempts")
def list_attempts(
    runtime: RuntimeDep, caller: CallerDep, job_id: JobNumber, cursor: Cursor = None, limit: Limit = 100
) -> Page[JobAttempt]:
    """Oldest first."""
    with runtime.transaction() as session:
        query = select(tables.ManagedAttempt).filter_by(
            job_id=managed.get(session, caller.workspace_id, job_id).id
        )
        rows, more = page(session, query, tables.ManagedAttempt.seq, cursor, limit, newest_first=False)
        moment = now(session)
    return Page[JobAttempt](items=[managed_views.attempt(row, moment) for row in rows], next_cursor=more)


@router.get("/jobs/{job_id}/stream", response_class=StreamingResponse, responses=sse.RESPONSES)
async def stream_managed_job(
    runtime: RuntimeDep,
    caller: CallerDep,
    http: fastapi.Request,
    job_id: JobNumber,
    follow: bool = True,
    last_event_id: Annotated[int, Header(ge=0, le=MAX_BIGINT)] = 0,
) -> StreamingResponse:
    """`event` for each of its events, `job` with the job as it stands, and last `end` with the job."""
    wakeups: Wakeups = http.app.state.wakeups
    key = await runtime.in_transaction(lambda session: managed.get(session, caller.workspace_id, job_id).id)
    seen = last_event_id

    def read(session: Session) -> tuple[ManagedJob, Sequence[tables.JobEvent]]:
        [job] = managed_views.jobs(session, [session.get_one(tables.ManagedJob, key)])
        news = select(tables.JobEvent).where(tables.JobEvent.job_id == key, tables.JobEvent.seq > seen)
        return job, session.scalars(news.order_by(tables.JobEvent.seq).limit(EVENTS_PER_QUERY)).all()

    async def events() -> AsyncIterator[bytes]:
        nonlocal seen
        with wakeups.subscribe(managed.topic(key)) as subscription:
            while True:
                job, rows = await runtime.in_transaction(read)
                for row in rows:
                    seen = row.seq
                    yield sse.event("event", managed_views.event(row), str(seen))
                if len(rows) == EVENTS_PER_QUERY:
                    continue
                if job.ended_at or not follow:
                    yield sse.event("end", job)
                    return
                yield sse.event("job", job)
                await subscription.wait(RECHECK_SECONDS)

    return sse.respond(events())


def _conditions(caller: Caller, wanted: JobFilter) -> list[ColumnElement[bool]]:
    job = tables.ManagedJob
    asked = [
        (True, job.workspace_id == caller.workspace_id),
        (not wanted.all_users, job.owner_id == caller.user_id),
        (wanted.id, job.number.in_(wanted.id)),
        (wanted.first_id, job.number >= (wanted.first_id or 0)),
        (wanted.last_id, job.number <= (wanted.last_id or 0)),
        (wanted.name, job.name == wanted.name),
        (wanted.status, job.status.in_(wanted.status)),
        (wanted.unfinished, job.ended_at.is_(None)),
        (wanted.submitted_after, job.created_at >= (wanted.submitted_after or func.now())),
        (wanted.submitted_before, job.created_at <= (wanted.submitted_before or func.now())),
        (wanted.pool, job.submission_id.in_(select(tables.Submission.id).filter_by(pool=wanted.pool))),
        (wanted.outside_sweeps, ~job.in_sweep),
    ]
    return [condition for is_asked, condition in asked if is_asked] + _within(wanted.infra)


def _within(place: str | None) -> list[ColumnElement[bool]]:
    try:
        parts = infra.split(place) if place else {}
        cloud = parts.get("cloud") and infra.cloud_name(parts["cloud"] or "")
    except ValueError as error:
        raise InvalidError(f"infra: {error}.") from None
    stored = func.lower(tables.ManagedJob.infra) + "/"
    found = [stored.startswith(f"{cloud}/", autoescape=True)] if cloud else []
    rest = [part.lower() for part in (parts.get("region"), parts.get("zone")) if part]
    return found + [stored.contains(f"/{part}/", autoescape=True) for part in rest]
