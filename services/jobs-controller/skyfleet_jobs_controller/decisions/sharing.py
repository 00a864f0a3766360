"""Whose turn it is, between workspaces that wait for the same machines.

No provider says how much room it has, so a workspace that holds more lets one that holds less ask first.
It does so only for a while, since the other may be unable to use what there is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from skyfleet.lifecycle.managed import Claim

HEAD_START = timedelta(seconds=10)
# On owned hardware, small jobs would otherwise take each GPU as it comes free, and a large one never start.
RESERVATION = timedelta(minutes=30)

# A workspace's GPUs and then its nodes, each divided by its share.
Held = tuple[float, float]


@dataclass(frozen=True)
class Rival:
    """Another workspace's waitlist."""

    supplies: frozenset[str]
    held: Held
    claim: Claim | None = None
    freed_at: datetime | None = None
    is_owned_hardware: bool = False


@dataclass(frozen=True)
class Sharing:
    held: Held = (0, 0)
    rivals: Sequence[Rival] = ()

    def yield_until(
        self, supplies: frozenset[str], size: float, queued_at: datetime, wants_at: datetime
    ) -> datetime:
        """For a waitlist that has been ready to ask since `wants_at`."""
        patience = timedelta()
        for rival in self._for(supplies):
            if (claim := rival.claim) is None or (rival.held, claim.queued_at) >= (self.held, queued_at):
                continue
            if rival.is_owned_hardware and claim.size > size and rival.held < self.held:
                patience = RESERVATION
            elif not (claim.is_resting and claim.tried_at and claim.tried_at >= wants_at):
                patience = max(patience, HEAD_START)
        return wants_at + patience

    def calls_for_a_try(self, supplies: frozenset[str], tried_at: datetime) -> bool:
        """Since then, another workspace has given such machines back, or has held back for this one."""
        moments = (
            at
            for rival in self._for(supplies)
            for at in (rival.freed_at, rival.claim and rival.claim.wants_at)
        )
        return any(at and at > tried_at for at in moments)

    def _for(self, supplies: frozenset[str]) -> list[Rival]:
        return [rival for rival in self.rivals if not supplies.isdisjoint(rival.supplies)]
