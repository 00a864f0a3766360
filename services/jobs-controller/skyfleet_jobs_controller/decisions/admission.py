"""Which queued attempts may ask a provider for machines now.

No provider says how much room it has, so order is kept by asking for little at a time. After a shortage
that is one attempt, and it grows with each grant. A gang always asks alone, so two never hold half each.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from skyfleet.schemas.managed import Waiting

MOST_AT_ONCE = 32
GRANTS_PER_WIDENING = 2


@dataclass(frozen=True)
class Waitlist:
    supplies: frozenset[str]
    streak: int = 0
    freed_at: datetime | None = None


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


@dataclass
class Admission:
    admitted: list[Ticket] = field(default_factory=list)
    # What holds up each waitlist that is short of capacity.
    waiting: dict[UUID, Waiting] = field(default_factory=dict)
    look_again_at: datetime | None = None


def choose(
    queued: Iterable[Ticket], seeking: Sequence[Ticket], waitlists: Mapping[UUID, Waitlist], now: datetime
) -> Admission:
    """By priority and then age. One that must wait holds up only those that have nowhere else to go."""
    admission, under_way = Admission(), list(seeking)
    claimed: dict[str, Waiting | None] = {}

    def obstacles_to(ticket: Ticket) -> list[Waiting | None]:
        """None is one that will pass in a moment."""
        waitlist = waitlists[ticket.waitlist]
        if waitlist.supplies <= claimed.keys():
            return [claimed[supply] for supply in sorted(waitlist.supplies)]
        if ticket.retry_at and ticket.retry_at > now and not _is_freed(ticket, waitlists):
            admission.look_again_at = min(admission.look_again_at or ticket.retry_at, ticket.retry_at)
            return [Waiting(behind=ticket.job, tried=list(ticket.tried), next_try_at=ticket.retry_at)]
        rivals = [other for other in under_way if _contend(waitlist, waitlists[other.waitlist])]
        if ticket.is_ready and _has_room(ticket, rivals, waitlist):
            return []
        return [Waiting(behind=slow.job, tried=list(slow.tried)) for slow in rivals if slow.had_to_wait] or [
            None
        ]

    in_order = sorted(queued, key=lambda ticket: (-ticket.priority, ticket.job, ticket.task))
    for _, together in itertools.groupby(in_order, lambda ticket: (ticket.job, ticket.in_group or ticket)):
        tickets = list(together)
        if not (obstacles := [obstacle for ticket in tickets for obstacle in obstacles_to(ticket)]):
            admission.admitted += tickets
            under_way += tickets
            continue
        obstacle = next(filter(None, obstacles), None)
        for ticket in tickets:
            claimed = dict.fromkeys(waitlists[ticket.waitlist].supplies, obstacle) | claimed
            if obstacle:
                admission.waiting.setdefault(ticket.waitlist, obstacle)
    return admission


def _is_freed(ticket: Ticket, waitlists: Mapping[UUID, Waitlist]) -> bool:
    """Since it last asked, some job has given back machines that it could use."""
    ours = waitlists[ticket.waitlist]
    return any(
        other.freed_at and ticket.tried_at and other.freed_at > ticket.tried_at and _contend(ours, other)
        for other in waitlists.values()
    )


def _contend(ours: Waitlist, theirs: Waitlist) -> bool:
    return not ours.supplies.isdisjoint(theirs.supplies)


def _has_room(ticket: Ticket, rivals: Sequence[Ticket], waitlist: Waitlist) -> bool:
    if rivals and (ticket.is_gang or any(rival.is_gang or rival.had_to_wait for rival in rivals)):
        return False
    return len(rivals) < min(1 + waitlist.streak // GRANTS_PER_WIDENING, MOST_AT_ONCE)
