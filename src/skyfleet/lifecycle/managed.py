"""What is stored of a managed job's tasks and attempts. The jobs controller decides how it changes."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel

from skyfleet.lifecycle.quotas import Refusal
from skyfleet.lifecycle.shares import Share
from skyfleet.schemas.managed import Cause, ManagedJobStatus
from skyfleet.schemas.offers import Offer

_MOST_TELLING_FIRST = (
    ManagedJobStatus.RUNNING,
    ManagedJobStatus.RECOVERING,
    ManagedJobStatus.STARTING,
    ManagedJobStatus.PENDING,
    ManagedJobStatus.CANCELLING,
    ManagedJobStatus.WINDING_DOWN,
)


class Phase(StrEnum):
    QUEUED = "queued"
    # Admitted, and no provider has granted all of its machines yet.
    SEEKING = "seeking"
    PLACED = "placed"
    # Its machines are being removed. With no cause, it then returns to the queue.
    CLEARING = "clearing"
    ENDED = "ended"


class AttemptState(BaseModel):
    """One try at running a task to its end. Being refused capacity does not use one up."""

    task: int
    number: int
    num_nodes: int
    queued_at: datetime
    in_group: bool = False
    phase: Phase = Phase.QUEUED
    admitted_at: datetime | None = None
    placed_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    released_at: datetime | None = None
    offer: Offer | None = None
    cause: Cause | None = None
    reason: str | None = None
    had_to_wait: bool = False
    refusals: int = 0
    tried: list[str] = []
    retry_at: datetime | None = None
    # Set if it was a quota here, and no provider, that refused it last.
    over_quota: Refusal | None = None
    # Its nodes, each counted once for each GPU that it asks for.
    size: float = 1
    # The number of the job that it makes room for.
    preempted_by: int | None = None
    # That of the job that preempted the attempt before it, and goes first.
    yields_to: int | None = None
    # In a group: the addresses that its nodes have been given, once it has been told to start.
    peers: dict[str, str] | None = None
    # In a pool: its worker, how much of that it takes, and its job's id there.
    worker: int | None = None
    share: Share | None = None
    cluster_job_id: int = 1

    @property
    def place_in_admission(self) -> Phase:
        """One that is on its way back to the queue keeps its place there."""
        return Phase.QUEUED if self.phase is Phase.CLEARING and self.cause is None else self.phase

    def run_seconds(self, now: datetime) -> float:
        return ((self.ended_at or now) - self.started_at).total_seconds() if self.started_at else 0

    def cost(self, now: datetime) -> float:
        if not (self.offer and self.placed_at):
            return 0
        hours = ((self.released_at or now) - self.placed_at).total_seconds() / 3600
        return self.offer.price * self.num_nodes * hours


class Claim(BaseModel, frozen=True):
    """What other workspaces are told of the front of a waitlist, while machines are short."""

    size: float
    queued_at: datetime
    tried_at: datetime | None
    # It was refused, and waits for its next try.
    is_resting: bool
    # Since when it would have asked, but for another workspace's turn.
    wants_at: datetime | None


class TaskState(BaseModel):
    status: ManagedJobStatus = ManagedJobStatus.PENDING
    reason: str | None = None
    cancel_requested: bool = False
    attempts: int = 0
    recoveries: int = 0
    restarts_on_errors: int = 0
    # Attempts in a row that came to nothing quickly, and the pause that they have earned.
    setbacks: int = 0
    not_before: datetime | None = None
    waiting_since: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    # In a group: it has been told to start, at least once.
    has_joined: bool = False
    offer: Offer | None = None
    worker: int | None = None
    lost_from: Offer | None = None
    preempted_by: int | None = None
    # Of the attempts that have ended.
    run_seconds: float = 0
    cost: float = 0
    # How much of `run_seconds` came before the last `jobs retry`.
    forgiven_seconds: float = 0


def sweep_status(of_jobs: Iterable[ManagedJobStatus]) -> ManagedJobStatus:
    present = set(of_jobs)
    return next((status for status in _MOST_TELLING_FIRST if status in present), None) or outcome(
        sorted(present)
    )


def outcome(final: Sequence[ManagedJobStatus]) -> ManagedJobStatus:
    """The first failure, and else a cancellation."""
    failed = next((status for status in final if status.is_failed()), None)
    return failed or (ManagedJobStatus.CANCELLED if ManagedJobStatus.CANCELLED in final else final[0])
