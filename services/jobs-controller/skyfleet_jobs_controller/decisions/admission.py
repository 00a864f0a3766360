"""Which queued attempts may ask a provider for machines now.

No provider says how much room it has, so order is kept by asking for little at a time. After a shortage
that is one attempt, and it grows with each grant. A gang always asks alone, so two never hold half each.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from skyfleet.schemas.managed import Waiting
from skyfleet.schemas.offers import Offer

MOST_AT_ONCE = 32
GRANTS_PER_WIDENING = 2


@dataclass(frozen=True)
class Waitlist:
    supplies: frozenset[str]
    streak: int = 0
    freed_at: datetime | None = None


@dataclass(frozen=True)
class Ticket:
    """An attempt. To admit one of a group's is to admit all that it has queued."""

    job: int
    task: int
    waitlist: UUID
    priority: int = 0
    is_gang: bool = False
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


def supplies_of(offers: Iterable[Offer]) -> list[str]:
    """Rented machines run out by type. Owned ones are shared by all who want the same accelerator."""
    kinds = {
        (o.cloud, o.region or "", o.instance_type or ",".join(o.accelerators), "spot" * o.use_spot)
        for o in offers
    }
    return sorted(map("/".join, kinds))


def choose(
    queued: Iterable[Ticket], seeking: Sequence[Ticket], waitlists: Mapping[UUID, Waitlist], now: datetime
) -> Admission:
    """By priority and then age. One that must wait holds up only those that have nowhere else to go."""
    admission, under_way = Admission(), list(seeking)
    claimed: dict[str, Waiting | None] = {}
    for ticket in sorted(queued, key=lambda ticket: (-ticket.priority, ticket.job, ticket.task)):
        waitlist = waitlists[ticket.waitlist]
        if waitlist.supplies <= claimed.keys():
            obstacle = next(filter(None, (claimed[supply] for supply in sorted(waitlist.supplies))), None)
        elif ticket.retry_at and ticket.retry_at > now and not _is_freed(ticket, waitlists):
            obstacle = Waiting(behind=ticket.job, tried=list(ticket.tried), next_try_at=ticket.retry_at)
            admission.look_again_at = min(admission.look_again_at or ticket.retry_at, ticket.retry_at)
        else:
            rivals = [other for other in under_way if _contend(waitlist, waitlists[other.waitlist])]
            if _has_room(ticket, rivals, waitlist):
                admission.admitted.append(ticket)
                under_way.append(ticket)
                continue
            slow = next((rival for rival in rivals if rival.had_to_wait), None)
            obstacle = Waiting(behind=slow.job, tried=list(slow.tried)) if slow else None
        claimed = dict.fromkeys(waitlist.supplies, obstacle) | claimed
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
