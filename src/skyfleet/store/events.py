"""A workspace's events. Each is added with the change that it tells of, and numbered just after."""

import fnmatch
from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from sqlalchemy import bindparam, func, insert, select, update
from sqlalchemy.orm import Session

from skyfleet.schemas.events import EventData, Subject
from skyfleet.store.database import now, signals
from skyfleet.store.tables import Delivery, Event, User, Webhook, Workspace

UNNUMBERED_TOPIC = "events"
NUMBERED_AT_ONCE = 1000

SHOWN = (
    select(Event.number.label("id"), Event.type, Event.created_at.label("timestamp"), Event.data)
    .add_columns(Workspace.name.label("workspace"), User.name.label("user"))
    .join_from(Event, Workspace, Workspace.id == Event.workspace_id)
    .join(User, User.id == Event.owner_id)
)

_ADD = insert(Event)
_UNNUMBERED = (
    select(Event.id, Event.workspace_id, Event.type)
    .where(Event.number.is_(None))
    .order_by(Event.seq)
    .limit(NUMBERED_AT_ONCE)
)
_OUR_TURN = select(func.pg_try_advisory_xact_lock(func.hashtextextended("number events", 0)))
_COUNT_ON = (
    update(Workspace)
    .where(Workspace.id == bindparam("workspace"))
    .values(last_event=Workspace.last_event + bindparam("more"))
    .returning(Workspace.last_event)
)
_NUMBER = update(Event).where(Event.id == bindparam("event")).values(number=bindparam("given"))
_WEBHOOKS = (
    select(Webhook.id, Webhook.owner_id, Webhook.types)
    .where(Webhook.workspace_id == bindparam("workspace"), ~Webhook.is_disabled)
    .with_for_update(read=True, key_share=True)
)


def topic(workspace_id: UUID) -> str:
    return f"events:{workspace_id}"


def add(session: Session, tenancy: dict[str, UUID], subject: Subject, status: str, **data: Any) -> None:
    add_many(session, subject, status, [(tenancy, EventData(**data))])


def add_many(
    session: Session, subject: Subject, status: str, each: Sequence[tuple[dict[str, UUID], EventData]]
) -> None:
    if rows := [{**tenancy, "type": f"{subject}.{status.lower()}", "data": data} for tenancy, data in each]:
        session.connection().execute(_ADD, rows)
        signals(session).topics.add(UNNUMBERED_TOPIC)


def number_some(session: Session) -> int:
    """And queues each for the webhooks that want it. Returns how many."""
    connection = session.connection()
    rows = connection.execute(_UNNUMBERED).all() if connection.scalar(_OUR_TURN) else []
    by_workspace = defaultdict(list)
    for row in rows:
        by_workspace[row.workspace_id].append(row)
    for workspace_id, some in by_workspace.items():
        last = connection.execute(_COUNT_ON, {"workspace": workspace_id, "more": len(some)}).scalar_one()
        numbers = enumerate(some, last - len(some) + 1)
        connection.execute(_NUMBER, [{"event": row.id, "given": number} for number, row in numbers])
        for webhook in connection.execute(_WEBHOOKS, {"workspace": workspace_id}).all():
            common = {"workspace_id": workspace_id, "owner_id": webhook.owner_id, "webhook_id": webhook.id}
            wanted = [row for row in some if any(fnmatch.fnmatchcase(row.type, t) for t in webhook.types)]
            if wanted:
                due = insert(Delivery).values(next_try_at=now(session), **common)
                connection.execute(due, [{"event_id": row.id} for row in wanted])
        signals(session).topics.add(topic(workspace_id))
    return len(rows)
