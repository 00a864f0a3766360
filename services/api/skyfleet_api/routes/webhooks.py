import base64
import contextlib
import ipaddress
import secrets
from uuid import UUID

from fastapi import APIRouter
from sqlalchemy import func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from skyfleet.errors import ConflictError, ForbiddenError, NotFoundError
from skyfleet.platform.config import config_for
from skyfleet.schemas.common import Page
from skyfleet.schemas.events import (
    SECRET_PREFIX,
    CreatedWebhook,
    Delivery,
    DeliveryStatus,
    NewWebhook,
    Webhook,
)
from skyfleet.schemas.identity import Name
from skyfleet.store import events, tables
from skyfleet.store.database import signals
from skyfleet.store.identity import Caller
from skyfleet.store.paging import page_of_rows
from skyfleet_api.access import CallerDep, RuntimeDep
from skyfleet_api.auditing import ChangeDep
from skyfleet_api.parameters import Cursor, Limit

router = APIRouter(prefix="/webhooks", tags=["webhooks"])

MAX_WEBHOOKS = 20


@router.get("")
def list_webhooks(runtime: RuntimeDep, caller: CallerDep) -> Page[Webhook]:
    query = select(tables.Webhook).filter_by(workspace_id=caller.workspace_id).order_by(tables.Webhook.name)
    with runtime.transaction() as session:
        return Page[Webhook](
            items=[Webhook.model_validate(row) for row in session.scalars(query)], next_cursor=None
        )


@router.post("", status_code=201)
def create_webhook(
    runtime: RuntimeDep, caller: CallerDep, change: ChangeDep, body: NewWebhook
) -> CreatedWebhook:
    """It is sent the events from here on, signed as Standard Webhooks has it."""
    host, tenants = body.url.host or "", config_for(runtime, caller.workspace_id).tenants
    with contextlib.suppress(ValueError):  # a name is judged at each try, by what it resolves to then
        if refusal := tenants.why_unreachable(ipaddress.ip_address(host.strip("[]"))):
            raise ForbiddenError(f"The webhook's {refusal}.")
    secret = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    sealed = {"sealed_url": runtime.sealer.seal(str(body.url)), "sealed_secret": runtime.sealer.seal(secret)}
    new = insert(tables.Webhook).values(
        **caller.tenancy, **sealed, name=body.name, host=host, types=body.types
    )
    with change.transaction(f"name={body.name} host={host}") as session:
        present = select(func.count()).where(tables.Webhook.workspace_id == caller.workspace_id)
        if session.execute(present).scalar_one() >= MAX_WEBHOOKS:
            raise ConflictError(f"A workspace has at most {MAX_WEBHOOKS} webhooks.")
        if not (row := session.scalar(new.on_conflict_do_nothing().returning(tables.Webhook))):
            raise ConflictError(f"Webhook {body.name} exists.")
        return CreatedWebhook(**Webhook.model_validate(row).model_dump(), secret=secret)


@router.delete("/{name}", status_code=204)
def delete_webhook(caller: CallerDep, change: ChangeDep, name: Name) -> None:
    with change.transaction() as session:
        session.delete(_find(session, caller, name))


@router.get("/{name}/deliveries")
def list_deliveries(
    runtime: RuntimeDep, caller: CallerDep, name: Name, cursor: Cursor = None, limit: Limit = 100
) -> Page[Delivery]:
    """Newest first."""
    row = tables.Delivery
    query = (
        select(row.id, row.status, row.tries, row.next_try_at)
        .add_columns(tables.Event.number.label("event_id"), tables.Event.type)
        .join_from(row, tables.Event, tables.Event.id == row.event_id)
    )
    with runtime.transaction() as session:
        ours = query.where(row.webhook_id == _find(session, caller, name).id)
        rows, more = page_of_rows(session, ours, row.seq, cursor, limit)
    return Page[Delivery](items=[Delivery.model_validate(each) for each in rows], next_cursor=more)


@router.post("/{name}/deliveries/{delivery_id}/retry", status_code=204)
def retry_delivery(caller: CallerDep, change: ChangeDep, name: Name, delivery_id: UUID) -> None:
    """Sends it again now, whatever became of it, and enables the webhook if it was disabled."""
    with change.transaction() as session:
        webhook = _find(session, caller, name)
        due = (
            update(tables.Delivery)
            .filter_by(id=delivery_id, webhook_id=webhook.id)
            .returning(tables.Delivery.id)
        )
        if not session.scalar(due.values(status=DeliveryStatus.PENDING, next_try_at=func.now())):
            raise NotFoundError(f"Delivery {delivery_id} not found.")
        webhook.is_disabled = False
        signals(session).topics.add(events.UNNUMBERED_TOPIC)


def _find(session: Session, caller: Caller, name: str) -> tables.Webhook:
    if found := session.scalar(select(tables.Webhook).filter_by(workspace_id=caller.workspace_id, name=name)):
        return found
    raise NotFoundError(f"Webhook {name} not found.")
