"""Keeps this replica's lease, holds a line to each cluster that it has leased, and surveys its accounts."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID

import structlog
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from skyfleet.errors import SkyfleetError
from skyfleet.platform.runtime import Runtime
from skyfleet.platform.wakeups import Wakeups
from skyfleet.store import leases
from skyfleet.store.clusters import LINES_TOPIC
from skyfleet.store.database import signals
from skyfleet_status_refresher import relay
from skyfleet_status_refresher.ledger import Ledger
from skyfleet_status_refresher.line import Line
from skyfleet_status_refresher.survey import survey

RECLAIM_SECONDS = 0.02

log = structlog.get_logger()


class Switchboard:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._id = uuid.uuid4()
        self._lines: dict[UUID, Line] = {}
        self._surveys: dict[UUID, asyncio.Task[None]] = {}
        self._surveys_wanted: set[UUID] = set()
        self._surveyed_at: dict[UUID, float] = {}

    async def run(self) -> None:
        server, address = await relay.start(self._runtime, self._lines)
        wakeups = Wakeups(self._runtime.settings)
        listening = asyncio.create_task(wakeups.listen())
        try:
            with wakeups.subscribe(LINES_TOPIC) as subscription:
                while True:
                    more = await self._take_stock(address)
                    await subscription.wait(
                        RECLAIM_SECONDS if more else self._runtime.settings.lease_seconds / 5
                    )
        finally:
            listening.cancel()
            self._hold({})
            await server.stop(None)
            # Not in the executor, which takes no more work once the interpreter is exiting.
            with self._runtime.transaction() as session:
                leases.resign(session, self._id)
                signals(session).topics.add(LINES_TOPIC)

    async def _take_stock(self, address: str) -> bool:
        """True if some line is still free: its row was locked, or the batch was full."""
        settings = self._runtime.settings

        def renew_and_claim(session: Session) -> tuple[dict[UUID, int], Sequence[UUID], bool]:
            leases.renew(session, self._id, address, timedelta(seconds=settings.lease_seconds))
            leases.evict_expired(session)
            epochs = leases.claim_lines(session, self._id)
            return epochs, leases.claim_accounts(session, self._id), leases.has_free_lines(session)

        try:
            epochs, account_ids, more = await self._runtime.in_transaction(renew_and_claim)
        except DBAPIError as error:
            log.warning("lease_not_renewed", error=str(error.orig))
            return False
        self._hold(epochs)
        for account_id in account_ids:
            last = self._surveyed_at.get(account_id)
            if last is None or time.monotonic() - last >= settings.survey_seconds:
                self._survey_soon(account_id)
        return more

    def _hold(self, epochs: dict[UUID, int]) -> None:
        for cluster_id, line in list(self._lines.items()):
            if epochs.get(cluster_id) != line.epoch:
                self._lines.pop(cluster_id).hang_up()
        for cluster_id in epochs.keys() - self._lines.keys():
            ledger = Ledger(self._runtime, cluster_id, self._id, epochs[cluster_id])
            self._lines[cluster_id] = Line(self._runtime, ledger, self._survey_soon)

    def _survey_soon(self, account_id: UUID) -> None:
        """However many lines ask at once, an account has one listing in flight and one to follow."""
        self._surveys_wanted.add(account_id)
        if account_id not in self._surveys:
            self._surveys[account_id] = asyncio.create_task(self._survey_while_wanted(account_id))

    async def _survey_while_wanted(self, account_id: UUID) -> None:
        while account_id in self._surveys_wanted:
            self._surveys_wanted.discard(account_id)
            self._surveyed_at[account_id] = time.monotonic()
            try:
                await asyncio.to_thread(survey, self._runtime, account_id)
            except SkyfleetError as error:
                log.warning("survey_failed", account=str(account_id), error=str(error))
            except Exception:
                log.exception("survey_crashed", account=str(account_id))
        del self._surveys[account_id]
