"""Which providers to ask, and whether an existing cluster can take a task."""

from collections.abc import Collection

from skyfleet.placement.fit import NoOfferError
from skyfleet.schemas.offers import Offer
from skyfleet.task.resources import Resources
from skyfleet.task.units import Amount, format_number, parse_cpus, parse_memory

LOCAL = "local"


def providers_to_ask(named: str | None, enabled: Collection[str]) -> list[str]:
    """`local` is used when it is named or alone. It is never a fallback: the task may not fit a laptop."""
    if named is not None and named not in enabled:
        raise NoOfferError(f"{named} is not enabled. 'skyfleet check {named}' says why.")
    if not enabled:
        raise NoOfferError("No provider is enabled. 'skyfleet check' says why.")
    return [named] if named else sorted(set(enabled) - {LOCAL}) or [LOCAL]


def shortfalls(resources: Resources, offer: Offer) -> list[str]:
    """What a task asks for that a cluster's nodes lack. More than it asks for is fine."""
    found = []
    if not is_within(resources, offer):
        found.append(f"infra {resources.infra}")
    if resources.instance_type and resources.instance_type.lower() != (offer.instance_type or "").lower():
        found.append(f"instance type {resources.instance_type}")
    if resources.use_spot and not offer.use_spot:
        found.append("spot machines")
    if resources.cpus and parse_cpus(resources.cpus).value > offer.cpus:
        found.append(f"{resources.cpus} CPUs")
    if resources.memory and memory_gb(parse_memory(resources.memory), offer.cpus) > offer.memory:
        found.append(f"{resources.memory} GB of memory")
    for name, count in (resources.accelerators or {}).items():
        if count > offer.accelerators.get(name, 0):
            found.append(f"{name}:{format_number(count)}")
    return found


def is_within(resources: Resources, offer: Offer) -> bool:
    pairs = ((resources.cloud, offer.cloud), (resources.region, offer.region), (resources.zone, offer.zone))
    return all(wanted is None or wanted.lower() == (actual or "").lower() for wanted, actual in pairs)


def memory_gb(memory: Amount, cpus: float) -> float:
    return memory.value * cpus if memory.per_cpu else memory.value
