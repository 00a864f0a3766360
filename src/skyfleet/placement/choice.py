"""Which providers to ask, and whether a cluster can take a task."""

from collections.abc import Collection

from skyfleet.errors import InvalidError
from skyfleet.schemas.clusters import Offer
from skyfleet.task.model import Resources
from skyfleet.task.units import Amount, format_number, parse_cpus, parse_memory

LOCAL = "local"


def providers_to_ask(named: str | None, enabled: Collection[str]) -> list[str]:
    """`local` is used when it is named or alone. It is never a fallback: the task may not fit a laptop."""
    if named is not None and named not in enabled:
        raise InvalidError(
            f"{named} is not enabled here. Enabled: {', '.join(sorted(enabled)) or 'nothing'}."
        )
    if not enabled:
        raise InvalidError("No provider is enabled in this workspace. Ask the server's admin.")
    return [named] if named else sorted(set(enabled) - {LOCAL}) or [LOCAL]


def shortfalls(resources: Resources, num_nodes: int, offer: Offer, cluster_nodes: int) -> list[str]:
    """What a task asks for that an existing cluster lacks. More than it asks for is fine."""
    found = []
    if num_nodes > cluster_nodes:
        found.append(f"{num_nodes} nodes")
    if not is_within(resources.infra, offer):
        found.append(f"infra {resources.infra}")
    if resources.cpus and parse_cpus(resources.cpus).value > offer.cpus:
        found.append(f"{resources.cpus} CPUs")
    if resources.memory and memory_gb(parse_memory(resources.memory), offer.cpus) > offer.memory_gb:
        found.append(f"{resources.memory} GB of memory")
    present = {name.lower(): count for name, count in offer.accelerators.items()}
    for name, count in (resources.accelerators or {}).items():
        if count > present.get(name.lower(), 0):
            found.append(f"{name}:{format_number(count)}")
    return found


def is_within(infra: str | None, offer: Offer) -> bool:
    actual = (offer.cloud, offer.region, offer.zone)
    return all(
        wanted in ("*", part) for wanted, part in zip((infra or "*").split("/", 2), actual, strict=False)
    )


def memory_gb(memory: Amount, cpus: float) -> float:
    return memory.value * cpus if memory.per_cpu else memory.value
