"""Reads what other workspaces want of the machines that one waits for, and tells them when to look again."""

from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID

from sqlalchemy import bindparam, exists, func, select
from sqlalchemy.orm import Session, aliased, lazyload

from skyfleet.catalog.market import OWNED
from skyfleet.config.layers import Config
from skyfleet.platform.config import server_file
from skyfleet.platform.runtime import Runtime
from skyfleet.store import quotas, wakes
from skyfleet.store.tables import Waitlist, Workspace
from skyfleet_jobs_controller.decisions.sharing import Held, Rival, Sharing

# Longer than any pause between two tries.
LATELY = timedelta(minutes=2)

_ours = aliased(Waitlist)
_CONTENDING = (
    select(Waitlist)
    .options(lazyload("*"))
    .where(Waitlist.workspace_id != bindparam("workspace"))
    .where(Waitlist.claim.is_not(None) | (Waitlist.freed_at > func.now() - LATELY))
    .where(
        exists().where(
            _ours.workspace_id == bindparam("workspace"), _ours.supplies.overlap(Waitlist.supplies)
        )
    )
)


def read(runtime: Runtime, session: Session, workspace_id: UUID) -> tuple[Sequence[Waitlist], Sharing]:
    rows = session.scalars(_CONTENDING, {"workspace": workspace_id}).all()
    claimants = {row.workspace_id for row in rows if row.claim}
    held = _held(runtime, session, claimants | {workspace_id}) if claimants else {}
    rivals = [
        Rival(
            frozenset(row.supplies),
            held.get(row.workspace_id, (0, 0)),
            row.claim,
            row.freed_at,
            is_owned_hardware=all(supply.partition("/")[0] in OWNED for supply in row.supplies),
        )
        for row in rows
    ]
    return rows, Sharing(held.get(workspace_id, (0, 0)), rivals)


def tell(session: Session, theirs: Sequence[Waitlist], ours: Sequence[Waitlist], has_changed: bool) -> None:
    for rival in theirs:
        if (claim := rival.claim) is None:
            continue
        freed = (row.freed_at for row in ours if not set(row.supplies).isdisjoint(rival.supplies))
        has_news = claim.is_resting and any(at and claim.tried_at and at > claim.tried_at for at in freed)
        if has_changed or has_news:
            wakes.admission(session, rival.tenancy)


def _held(runtime: Runtime, session: Session, workspace_ids: set[UUID]) -> dict[UUID, Held]:
    server, held = server_file(runtime).values, {}
    query = select(Workspace.id, Workspace.name, Workspace.config).where(Workspace.id.in_(workspace_ids))
    for workspace_id, name, stored in session.execute(query).all():
        share = Config(server, name, stored=stored or {}).tenants.share
        used = quotas.use_in(session, workspace_id, with_spend=False)[quotas.WHOLE_WORKSPACE]
        held[workspace_id] = (used.gpus.total() / share, used.nodes / share)
    return held
