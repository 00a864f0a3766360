"""Which queued attempts may ask a provider for machines now.

No provider says how much room it has, so order is kept by asking for little at a time. After a shortage
that is one attempt, and it grows with each grant. A gang always asks alone, so two never hold half each.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from uuid import UUID

from skyfleet.lifecycle.managed import AttemptState, Claim, Phase
from skyfleet.lifecycle.quotas import OverQuota, Refusal, Use
from skyfleet.placement.failover import supply_of
from skyfleet.schemas.managed import Waiting
from skyfleet.schemas.offers import Offer
from skyfleet_jobs_controller.decisions.sharing import Sharing

MOST_AT_ONCE = 32
GRANTS_PER_WIDENING = 2
# After so many grants in a row, machines are no longer taken to be short.
PLENTY = 4
ANOTHERS_TURN = "its turn, after a workspace that holds less of its share"
# For a provider's own queue to hand out what a preemption has freed.
SETTLING = timedelta(seconds=10)

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Waitlist:
    supplies: frozenset[str]
    streak: int = 0
    freed_at: datetime | None = None
    claim: Claim | None = None


@dataclass(frozen=True)
class Ticket:
    """An attempt. A group's are admitted all together."""

    job: int
    task: int
    waitlist: UUID
    priority: int = 0
    is_gang: bool = False
    in_group: bool = False
    # Or else it is still giving back the machines of its last try.
    is_ready: bool = True
    had_to_wait: bool = False
    tried_at: datetime | None = None
    tried: tuple[str, ...] = ()
    retry_at: datetime | None = None
    over_quota: Refusal | None = None
    size: float = 1
    queued_at: datetime = _LONG_AGO
    yields_to: int | None = None

    @property
    def is_stuck(self) -> bool:
        """Nothing that others give back would help it, so it holds up nobody."""
        return bool(self.over_quota and self.over_quota.kind is OverQuota.LASTING)


@dataclass
class Admission:
    admitted: list[Ticket] = field(default_factory=list)
    # What holds up each waitlist that is short of capacity.
    waiting: dict[UUID, Waiting] = field(default_factory=dict)
    look_again_at: datetime | None = None
    # For other workspaces.
    claims: dict[UUID, Claim] = field(default_factory=dict)
    # Those that were refused, or wait in a provider's queue, with nothing of the workspace's ahead of them.
    wanting: list[Ticket] = field(default_factory=list)


def choose(
    queued: Iterable[Ticket],
    seeking: Sequence[Ticket],
    waitlists: Mapping[UUID, Waitlist],
    now: datetime,
    sharing: Sharing | None = None,
) -> Admission:
    """By priority and then age. One that must wait holds up only those that have nowhere else to go."""
    choosing = _Choosing(seeking, waitlists, now, sharing or Sharing())
    in_order = sorted(queued, key=lambda ticket: (-ticket.priority, ticket.job, ticket.task))
    for _, together in itertools.groupby(in_order, lambda ticket: (ticket.job, ticket.in_group or ticket)):
        choosing.consider(list(together))
    return choosing.concluded()


def may_preempt(refused: AttemptState, victims: Sequence[AttemptState], now: datetime) -> bool:
    """One at a time, with a try in between. Only a quota says how much is lacking; else its size does."""
    if refused.over_quota and refused.over_quota.kind is OverQuota.LASTING:
        return False
    if not refused.over_quota and sum(victim.size for victim in victims) >= refused.size:
        return False
    tried_at = now - SETTLING if refused.phase is Phase.SEEKING else refused.admitted_at
    return all(victim.released_at and tried_at and victim.released_at < tried_at for victim in victims)


def victim_among(
    lower: Sequence[AttemptState], refusal: Refusal | None, supplies: Collection[str]
) -> int | None:
    """The first that holds what is lacking. Under a quota, none unless together they hold enough."""

    def holds(offer: Offer, nodes: int) -> float:
        if refusal is None:
            return supply_of(offer) in supplies
        return Use().add_offer(offer, nodes).of(refusal.measure)

    held = [holds(each.offer, each.num_nodes) if each.offer else 0 for each in lower]
    is_enough = refusal is None or sum(held) >= refusal.shortfall
    return next((position for position, amount in enumerate(held) if amount and is_enough), None)


class _Choosing:
    def __init__(
        self, seeking: Sequence[Ticket], waitlists: Mapping[UUID, Waitlist], now: datetime, sharing: Sharing
    ) -> None:
        self._waitlists, self._now, self._sharing = waitlists, now, sharing
        self._admission, self._under_way = (
            Admission(wanting=[each for each in seeking if each.had_to_wait]),
            list(seeking),
        )
        # What holds up each supply, and each waitlist whose user is over a quota of their own.
        self._claimed: dict[str, Waiting | None] = {}
        self._held_back: dict[UUID, Waiting] = {}
        # By waitlist: the first that nothing in this workspace holds up, and why it does not ask.
        self._fronts = {ticket.waitlist: ticket for ticket in seeking}
        self._unplaced = {ticket.job for ticket in seeking}
        self._resting: set[UUID] = set()
        self._wants_at: dict[UUID, datetime] = {}

    def consider(self, tickets: list[Ticket]) -> None:
        self._unplaced |= {ticket.job for ticket in tickets if not ticket.is_stuck}
        if not (obstacles := [obstacle for ticket in tickets for obstacle in self._obstacles_to(ticket)]):
            self._admission.admitted += tickets
            self._under_way += tickets
            return
        obstacle = next(filter(None, obstacles), None)
        for ticket in tickets:
            if ticket.waitlist not in self._held_back and not ticket.is_stuck:
                self._claimed = (
                    dict.fromkeys(self._waitlists[ticket.waitlist].supplies, obstacle) | self._claimed
                )
            if obstacle:
                self._admission.waiting.setdefault(ticket.waitlist, obstacle)

    def concluded(self) -> Admission:
        for key, front in self._fronts.items():
            waitlist, wants_at = self._waitlists[key], self._wants_at.get(key)
            is_short = front.tried or front.had_to_wait or (waitlist.claim and waitlist.streak < PLENTY)
            if wants_at or (is_short and not front.over_quota):
                self._admission.claims[key] = Claim(
                    size=front.size,
                    queued_at=front.queued_at,
                    tried_at=front.tried_at,
                    is_resting=key in self._resting,
                    wants_at=wants_at,
                )
        return self._admission

    def _obstacles_to(self, ticket: Ticket) -> list[Waiting | None]:
        """None is one that will pass in a moment."""
        key, waitlist = ticket.waitlist, self._waitlists[ticket.waitlist]
        if key in self._held_back:
            return [self._held_back[key]]
        if waitlist.supplies <= self._claimed.keys():
            return [self._claimed[supply] for supply in sorted(waitlist.supplies)]
        if ticket.yields_to in self._unplaced:
            return [Waiting(behind=ticket.yields_to)]
        is_front = self._fronts.setdefault(key, ticket) is ticket
        if ticket.retry_at and ticket.retry_at > self._now and not self._is_worth_a_try(ticket):
            self._resting |= {key} if is_front else set()
            return [self._rest(ticket, ticket.retry_at)]
        rivals = [other for other in self._under_way if _contend(waitlist, self._waitlists[other.waitlist])]
        if not (ticket.is_ready and _has_room(ticket, rivals, waitlist)):
            return [
                Waiting(behind=slow.job, tried=list(slow.tried)) for slow in rivals if slow.had_to_wait
            ] or [None]
        wants_at = (waitlist.claim and waitlist.claim.wants_at) or self._now
        until = self._sharing.yield_until(waitlist.supplies, ticket.size, ticket.queued_at, wants_at)
        if until <= self._now:
            return []
        self._wants_at[key] = wants_at
        self._look_again_at(until)
        return [Waiting(behind=ticket.job, limit=ANOTHERS_TURN, next_try_at=until)]

    def _rest(self, ticket: Ticket, until: datetime) -> Waiting:
        self._look_again_at(until)
        self._admission.wanting.append(ticket)
        refusal = ticket.over_quota
        waiting = Waiting(
            behind=ticket.job, tried=list(ticket.tried), limit=refusal and refusal.reason, next_try_at=until
        )
        if refusal and refusal.kind is OverQuota.USER:
            self._held_back[ticket.waitlist] = waiting
        return waiting

    def _is_worth_a_try(self, ticket: Ticket) -> bool:
        """Since it last asked, some job has given back machines that it could use, or quota."""
        ours, tried_at = self._waitlists[ticket.waitlist], ticket.tried_at
        if tried_at is None:
            return False
        freed = [other for other in self._waitlists.values() if other.freed_at and other.freed_at > tried_at]
        if ticket.over_quota:
            return bool(freed)
        return any(_contend(ours, other) for other in freed) or self._sharing.calls_for_a_try(
            ours.supplies, tried_at
        )

    def _look_again_at(self, moment: datetime) -> None:
        self._admission.look_again_at = min(self._admission.look_again_at or moment, moment)


def _contend(ours: Waitlist, theirs: Waitlist) -> bool:
    return not ours.supplies.isdisjoint(theirs.supplies)


def _has_room(ticket: Ticket, rivals: Sequence[Ticket], waitlist: Waitlist) -> bool:
    if rivals and (ticket.is_gang or any(rival.is_gang or rival.had_to_wait for rival in rivals)):
        return False
    return len(rivals) < min(1 + waitlist.streak // GRANTS_PER_WIDENING, MOST_AT_ONCE)
