"""Which of a provider's machines may be deleted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from uuid import UUID

from skyfleet.lifecycle.reports import Node


@dataclass(frozen=True)
class Leftovers:
    # Attempts that are over and still have machines: safe to terminate.
    finished_attempts: frozenset[UUID]
    # Ours by tag, with no record. That means a restored database, so they may be someone's work.
    orphans: tuple[Node, ...]


def find_leftovers(nodes: Sequence[Node], is_finished: Mapping[UUID, bool]) -> Leftovers:
    """Read `is_finished` after the listing, since an attempt is recorded before its machines exist."""
    return Leftovers(
        finished_attempts=frozenset(node.attempt_id for node in nodes if is_finished.get(node.attempt_id)),
        orphans=tuple(node for node in nodes if node.attempt_id not in is_finished),
    )
