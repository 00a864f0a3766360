"""Deliveries as rows: which are due, and what became of each try."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from http import HTTPStatus
from uuid import UUID

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from skyfleet.config.tenants import Tenants
from skyfleet.platform.config import config_in
from skyfleet.platform.runtime import Runtime
from skyfleet.schemas import events as shown
from skyfleet.schemas.events import DeliveryStatus, DeliveryTry
from skyfleet.store import events
from skyfleet.store.batches import update_batch
from skyfleet.store.database import now
from skyfleet.store.tables import Delivery, Event, Webhook

AT_ONCE = 8
TIMEOUT_SECONDS = 15
KEPT_TRIES = 20
# Standard Webhooks' schedule, as multiples of its first pause: 5 s, 5 min, 30 min, 2 h, and so on to 24 h.
PAUSES = (1, 60, 360, 1440, 3600, 7200, 10080, 14400, 17280)
LONGEST_RETRY_AFTER_SECONDS = 24 * 3600

_soonest = select(func.min(Delivery.next_try_at)).where(Delivery.webhook_id == Webhook.id).scalar_subquery()
_WAITS = select(Webhook.id, func.extract("epoch", _soonest - func.clock_timestamp())).where(
    ~Webhook.is_disabled
)


@dataclass(frozen=True, repr=False)
class Parcel:
    id: UUID
    url: str
    secret: str
    body: bytes
    tenants: Tenants


@dataclass(frozen=True)
class Receipt:
    id: UUID
    http_status: int | None = None
    error: str | None = None
    retry_after: float = 0


def seconds_until_due(session: Session) -> dict[UUID, float]:
    rows = session.connection().execute(_WAITS)
    return {webhook_id: float(wait) for webhook_id, wait in rows if wait is not None}


def claim(runtime: Runtime, session: Session, webhook_id: UUID) -> list[Parcel]:
    """If this replica dies with them, they fall due again."""
    webhook = session.get(Webhook, webhook_id)
    if webhook is None or webhook.is_disabled:
        return []
    due = select(Delivery.id).where(Delivery.webhook_id == webhook_id, Delivery.next_try_at <= func.now())
    batch = update_batch(Delivery, due.order_by(Delivery.next_try_at).limit(AT_ONCE))
    held = batch.values(next_try_at=func.now() + timedelta(seconds=2 * TIMEOUT_SECONDS))
    if not (ids := dict(session.connection().execute(held.returning(Delivery.event_id, Delivery.id)).all())):
        return []
    url, secret = map(runtime.sealer.open, (webhook.sealed_url, webhook.sealed_secret))
    tenants = config_in(runtime, session, webhook.workspace_id).tenants
    query = events.SHOWN.add_columns(Event.id.label("key")).where(Event.id.in_(ids)).order_by(Event.number)
    return [
        Parcel(ids[row.key], url, secret, shown.Event.model_validate(row).model_dump_json().encode(), tenants)
        for row in session.execute(query)
    ]


def record(runtime: Runtime, session: Session, receipts: Sequence[Receipt]) -> None:
    moment = now(session)
    for receipt in receipts:
        if (row := session.get(Delivery, receipt.id)) is None:
            continue
        made, status = len(row.tries), receipt.http_status or 0
        row.tries = [
            *row.tries,
            DeliveryTry(at=moment, http_status=receipt.http_status, error=receipt.error),
        ][-KEPT_TRIES:]
        if HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES:
            row.status, row.next_try_at = DeliveryStatus.SUCCEEDED, None
        elif status == HTTPStatus.GONE or made >= len(PAUSES):
            row.status, row.next_try_at = DeliveryStatus.FAILED, None
        else:
            pause = runtime.settings.webhook_retry_seconds * PAUSES[made] * random.uniform(0.9, 1.1)
            row.next_try_at = moment + timedelta(
                seconds=max(pause, min(receipt.retry_after, LONGEST_RETRY_AFTER_SECONDS))
            )
        if status == HTTPStatus.GONE:
            session.execute(update(Webhook).filter_by(id=row.webhook_id).values(is_disabled=True))
