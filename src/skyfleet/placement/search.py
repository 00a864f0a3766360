"""Which machines of one catalog fit one kind of resources, cheapest first."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from skyfleet.errors import SkyfleetError
from skyfleet.placement.machines import Catalog, Machine, Price
from skyfleet.schemas.offers import Offer
from skyfleet.task import units
from skyfleet.task.fields import suggest
from skyfleet.task.infra import ANY
from skyfleet.task.resources import Resources
from skyfleet.task.units import Amount, format_number

# These sell everything from half a core up, so "cheapest" needs a floor. The rest sell few CPU machines.
_GENERAL_CLOUDS = ("aws", "gcp", "azure")
DEFAULT_CPUS = Amount(8, at_least=True)
DEFAULT_MEMORY = Amount(4, per_cpu=True)
DEFAULT_CPUS_PER_GPU = 4


class NoOfferError(SkyfleetError):
    """This provider could never run the task. The message says why, and what comes nearest."""


def search(catalog: Catalog, resources: Resources) -> Iterator[Offer]:
    """Raises NoOfferError at once, or gives at least one offer."""
    machines = _with_size(catalog, resources, _of_the_kind(catalog, resources))
    if resources.local_disk:
        machines = _with_local_disk(resources.local_disk, machines)
    is_wanted = _place_filter(catalog, resources)

    def prices(index: int) -> Iterator[tuple[Price, int]]:
        return ((price, index) for price in machines[index].prices(resources.use_spot) if is_wanted(price))

    ceiling = resources.max_hourly_cost or math.inf
    ranked = heapq.merge(*map(prices, range(len(machines))))
    best = next(ranked, None)
    if best is None:
        raise NoOfferError(_where_instead(resources, machines))
    if best[0][0] > ceiling:
        cheapest = f"{machines[best[1]].instance_type} at ${best[0][0]:.2f}"
        raise NoOfferError(
            f"the cheapest that fits is {cheapest}, over max_hourly_cost {format_number(ceiling)}"
        )

    def offers() -> Iterator[Offer]:
        seen = set()
        for chunk in ([best], ranked):
            for (price, region, zone), index in chunk:
                if price > ceiling:
                    return
                place = (region, resources.zone if _is_zone_name(catalog, resources.zone) else zone)
                if (index, place) not in seen:
                    seen.add((index, place))
                    yield offer_of(catalog.cloud, machines[index], price, *place, resources.use_spot)

    return offers()


def offer_of(cloud: str, machine: Machine, price: float, region: str, zone: str | None, spot: bool) -> Offer:
    return Offer(
        cloud=cloud,
        region=region,
        zone=zone or None,
        instance_type=machine.instance_type,
        accelerators={machine.accelerator: machine.accelerator_count} if machine.accelerator else {},
        cpus=machine.cpus,
        memory=machine.memory_gb,
        use_spot=spot,
        price=price,
    )


def _of_the_kind(catalog: Catalog, resources: Resources) -> list[Machine]:
    machines = _with_accelerator(catalog, resources) if resources.accelerators else None
    if wanted := resources.instance_type:
        named = [m for m in catalog.machines if m.instance_type.lower() == wanted.lower()]
        if not named:
            close = suggest(wanted, {machine.instance_type for machine in catalog.machines}, "")
            raise NoOfferError(f"there is no instance type {wanted}" + f"; {close}" * close.startswith("did"))
        if machines is None:
            # On GCP a host is also listed with each accelerator that it can take.
            plain = [machine for machine in named if not machine.accelerator]
            fixed = [m for m in named if m.accelerator and not m.host_is_chosen and m.tpu_vm is None]
            return fixed or plain
        if both := [machine for machine in machines if machine.instance_type.lower() == wanted.lower()]:
            return both
        raise NoOfferError(f"{wanted} does not come with that accelerator; {machines[0].instance_type} does")
    if machines is not None:
        return machines
    usable = catalog.by_accelerator.get(None, []) if catalog.cloud in _GENERAL_CLOUDS else catalog.machines
    return [machine for machine in usable if not machine.unusual]


def _with_accelerator(catalog: Catalog, resources: Resources) -> list[Machine]:
    [(name, count)] = (resources.accelerators or {}).items()
    as_vm = resources.accelerator_args is None or resources.accelerator_args.tpu_vm
    machines = [
        machine for machine in catalog.by_accelerator.get(name, []) if machine.tpu_vm in (None, as_vm)
    ]
    if not machines:
        similar = [
            known
            for known in catalog.by_accelerator
            if known and (known.startswith(name) or _is_near(name, known))
        ]
        raise NoOfferError(
            f"there is no {name}" + (f"; there is {', '.join(sorted(similar)[:5])}" if similar else "")
        )
    counts = sorted({machine.accelerator_count for machine in machines})
    # A share of a GPU is rented as a whole one, unless the cloud sells shares.
    wanted = count if count in counts else math.ceil(count)
    if wanted not in counts:
        nearest = next((present for present in counts if present > count), counts[-1])
        raise NoOfferError(
            f"{name}:{format_number(count)} does not exist; {name}:{format_number(nearest)} does"
        )
    return [machine for machine in machines if machine.accelerator_count == wanted]


def _is_near(name: str, known: str) -> bool:
    """The same letters in another order, as a slip of the fingers gives."""
    return sorted(name) == sorted(known) or name.replace("O", "0") == known


def _with_size(catalog: Catalog, resources: Resources, machines: list[Machine]) -> list[Machine]:
    cpus = units.parse_cpus(resources.cpus) if resources.cpus else None
    memory = units.parse_memory(resources.memory) if resources.memory else None
    fitting = _meeting(machines, cpus, memory)
    if not fitting:
        raise NoOfferError(_nearest_size(machines, cpus, memory))
    if memory or resources.instance_type or catalog.cloud not in _GENERAL_CLOUDS:
        return fitting
    if resources.accelerators and not fitting[0].host_is_chosen:
        return fitting
    floor = (
        Amount(DEFAULT_CPUS_PER_GPU * fitting[0].accelerator_count, at_least=True)
        if resources.accelerators
        else DEFAULT_CPUS
    )
    # Defaults are preferences: they never rule out the only machines that fit.
    return _meeting(fitting, cpus or floor, DEFAULT_MEMORY) or fitting


def _meeting(machines: Iterable[Machine], cpus: Amount | None, memory: Amount | None) -> list[Machine]:
    return [
        machine
        for machine in machines
        if (cpus is None or cpus.is_met_by(machine.cpus))
        and (memory is None or memory.is_met_by(machine.memory_gb, machine.cpus))
    ]


def _nearest_size(machines: Sequence[Machine], cpus: Amount | None, memory: Amount | None) -> str:
    amounts = {"CPUs": cpus, "GB of memory": memory}
    asked = " and ".join(f"{amount} {unit}" for unit, amount in amounts.items() if amount)
    if not machines:
        return "it has no general-purpose machine"
    relaxed = [
        amount and Amount(amount.value, not amount.per_cpu, amount.per_cpu) for amount in (cpus, memory)
    ]
    larger = _meeting(machines, *relaxed)
    nearest = (min if larger else max)(
        larger or machines, key=lambda machine: (machine.cpus, machine.memory_gb)
    )
    size = f"{format_number(nearest.cpus)} CPUs and {format_number(round(nearest.memory_gb, 2))} GB"
    has = f"{nearest.instance_type} has {size}"
    return f"nothing has {'exactly ' * bool(larger)}{asked}; {has}" + ", which + would allow" * bool(larger)


def _with_local_disk(local_disk: str, machines: list[Machine]) -> list[Machine]:
    kind, size = units.parse_local_disk(local_disk)
    if fitting := [
        m for m in machines if size.is_met_by(round(m.local_ssd_gb)) and (m.has_nvme or kind == "ssd")
    ]:
        return fitting
    raise NoOfferError(f"its catalog lists no such machine with the local disk {local_disk}")


def _is_zone_name(catalog: Catalog, zone: str | None) -> bool:
    """AWS's catalog has zone ids. A name such as us-east-1a means another zone in each account."""
    return catalog.cloud == "aws" and zone is not None and zone[:-1].lower() in catalog.zones_by_region


def _place_filter(catalog: Catalog, resources: Resources) -> Callable[[Price], bool]:
    known = catalog.zones_by_region
    regions, zone = set(known), resources.zone
    if resources.region:
        regions = {name for name in known if name.lower() == resources.region.lower()}
        if not regions:
            advice = suggest(resources.region, sorted(known), "there are")
            raise NoOfferError(f"there is no region {resources.region}; {advice}")
    if zone:
        by_name = _is_zone_name(catalog, zone) and not any(zone.lower() in zones for zones in known.values())
        regions = {
            name
            for name in regions
            if (name == zone[:-1].lower() if by_name else zone.lower() in map(str.lower, known[name]))
        }
        if not regions:
            raise NoOfferError(
                f"there is no zone {zone}" + (f" in {resources.region}" if resources.region else "")
            )
        zone = None if by_name else zone.lower()
    if with_images := resources.image_id.keys() - {ANY, "docker"}:
        regions &= with_images
        if not regions:
            raise NoOfferError(f"image_id has images only for {', '.join(sorted(with_images))}")
    return lambda price: price[1] in regions and zone in (None, price[2].lower())


def _where_instead(resources: Resources, machines: Sequence[Machine]) -> str:
    elsewhere = list(
        dict.fromkeys(
            region for _, region, _ in heapq.merge(*(m.prices(resources.use_spot) for m in machines))
        )
    )
    if elsewhere:
        asked = resources.zone or resources.region or "those regions"
        return f"what fits is not sold in {asked}; it is in {', '.join(elsewhere[:5])}"
    if any(machine.prices(not resources.use_spot) for machine in machines):
        return f"what fits is sold only {'on demand' if resources.use_spot else 'as spot'}"
    return "its catalog has no price for what fits"
