"""Which nodes and GPUs a job gets. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

# Shares are thousandths, so that ten jobs of 0.1 add up to exactly one GPU.
WHOLE = 1000
JOB_CPUS = 0.5


@dataclass(frozen=True)
class Capacity:
    node: int
    cpus: float
    gpus: int


@dataclass(frozen=True)
class Slot:
    node: int
    gpu_slots: tuple[int, ...]
    gpu_share: int


def allocate(
    nodes: Sequence[Capacity], held: Sequence[Slot], num_nodes: int, gpus_per_node: float
) -> list[Slot] | None:
    """A slot on each of the first `num_nodes` nodes with room, or None: a gang gets all or nothing."""
    slots = [_slot(node, [slot for slot in held if slot.node == node.node], gpus_per_node) for node in nodes]
    free = [slot for slot in slots if slot is not None]
    return free[:num_nodes] if len(free) >= num_nodes else None


def _slot(node: Capacity, held: Sequence[Slot], gpus: float) -> Slot | None:
    # A node smaller than a job's reservation still runs one job at a time.
    if held and (len(held) + 1) * JOB_CPUS > node.cpus:
        return None
    used = [sum(slot.gpu_share for slot in held if device in slot.gpu_slots) for device in range(node.gpus)]
    share = max(1, round(min(gpus, 1) * WHOLE)) if gpus else 0
    # Fullest first, which leaves whole devices for the jobs that need them.
    fitting = sorted((d for d in range(node.gpus) if used[d] + share <= WHOLE), key=lambda d: -used[d])
    count = math.ceil(gpus)
    return Slot(node.node, tuple(sorted(fitting[:count])), share) if len(fitting) >= count else None
