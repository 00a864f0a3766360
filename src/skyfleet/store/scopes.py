"""The parts of accounts that may hold machines of ours."""

from collections.abc import Collection
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import Executable, func, select, union
from sqlalchemy.orm import Session

from skyfleet.store.tables import Attempt, ProviderRecord

# A worker that stalled in a launch can make its machines after the attempt was released.
WATCHED_AFTER_END = timedelta(hours=1)


class Scope(NamedTuple):
    account_id: UUID
    name: str = ""


def in_use(session: Session, account_ids: Collection[UUID]) -> set[Scope]:
    ours = select(Attempt.account_id, Attempt.scope).where(Attempt.account_id.in_(account_ids))
    query: Executable = union(
        ours.where(~Attempt.released),
        ours.where(Attempt.finished_at > func.now() - WATCHED_AFTER_END),
        select(ProviderRecord.account_id, ProviderRecord.scope).where(
            ProviderRecord.account_id.in_(account_ids), ProviderRecord.scope.is_not(None)
        ),
    )
    return {Scope(*row) for row in session.execute(query)}
