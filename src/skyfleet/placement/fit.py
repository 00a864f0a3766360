"""Which kinds of machine in a catalog meet a request, and if none does, what comes nearest."""

import math
import re
from collections.abc import Iterable, Sequence

from skyfleet.errors import SkyfleetError
from skyfleet.placement.machines import Catalog, Machine
from skyfleet.task import accelerators, units
from skyfleet.task.fields import suggest
from skyfleet.task.resources import Resources
from skyfleet.task.units import Amount, format_number

# These sell everything from half a core up, so "cheapest" needs a floor. The rest sell few CPU machines.
_GENERAL_CLOUDS = ("aws", "gcp", "azure")
DEFAULT_CPUS = 8
DEFAULT_CPUS_PER_GPU = 4
DEFAULT_MEMORY = Amount(4, per_cpu=True)
# Passed over even for their accelerator, if another machine has it too.
_LAST_RESORTS = ("ARM", "retired", "a variant")


class NoOfferError(SkyfleetError):
    """This provider could never run the task. The message says why, and what comes nearest."""


class NoSuchAcceleratorError(NoOfferError):
    """Among many alternatives, this goes without saying."""


def fitting_machines(catalog: Catalog, resources: Resources) -> list[Machine]:
    if resources.instance_type:
        machines = _named(catalog, resources, resources.instance_type)
    elif resources.accelerators:
        machines = with_accelerator(catalog, resources)
        machines = [machine for machine in machines if machine.unusual not in _LAST_RESORTS] or machines
    else:
        usable = (
            catalog.by_accelerator.get(None, []) if catalog.cloud in _GENERAL_CLOUDS else catalog.machines
        )
        machines = [machine for machine in usable if not machine.unusual]
    cpus = units.parse_cpus(resources.cpus) if resources.cpus else None
    memory = units.parse_memory(resources.memory) if resources.memory else None
    fitting = _meeting(machines, cpus, memory)
    if not fitting:
        raise NoOfferError(_nearest_size(catalog, machines, cpus, memory))
    return _with_local_disk(resources.local_disk, fitting) if resources.local_disk else fitting


def of_default_size(catalog: Catalog, resources: Resources, fitting: Sequence[Machine]) -> list[Machine]:
    """Those that are not smaller than a task that leaves out `cpus` or `memory` would expect."""
    is_fixed = resources.instance_type or (resources.accelerators and not fitting[0].host_is_chosen)
    if resources.memory or is_fixed or catalog.cloud not in _GENERAL_CLOUDS:
        return list(fitting)
    floor = DEFAULT_CPUS_PER_GPU * fitting[0].accelerator_count or DEFAULT_CPUS
    return _meeting(fitting, None if resources.cpus else Amount(floor, at_least=True), DEFAULT_MEMORY)


def with_accelerator(catalog: Catalog, resources: Resources) -> list[Machine]:
    [(name, count)] = (resources.accelerators or {}).items()
    as_vm = resources.accelerator_args is None or resources.accelerator_args.tpu_vm
    machines = [
        machine for machine in catalog.by_accelerator.get(name, []) if machine.tpu_vm in (None, as_vm)
    ]
    if not machines:
        similar = _similar(name, [known for known in catalog.by_accelerator if known])
        raise NoSuchAcceleratorError(
            f"there is no {name}" + (f"; there is {', '.join(similar)}" if similar else "")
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


def _named(catalog: Catalog, resources: Resources, instance_type: str) -> list[Machine]:
    named = [
        machine for machine in catalog.machines if machine.instance_type.lower() == instance_type.lower()
    ]
    if not named:
        close = suggest(instance_type, {machine.instance_type for machine in catalog.machines}, "")
        raise NoOfferError(
            f"there is no instance type {instance_type}" + f"; {close}" * close.startswith("did")
        )
    # On GCP a host is also listed with each accelerator that it could be given.
    as_sold = [machine for machine in named if not machine.host_is_chosen and machine.tpu_vm is None]
    if not resources.accelerators:
        if not as_sold:
            raise NoOfferError(f"{instance_type} needs a TPU in accelerators")
        return as_sold
    having = with_accelerator(catalog, resources)
    if both := [machine for machine in having if machine.instance_type == named[0].instance_type]:
        return both
    has = _accelerator_of(as_sold[0]) if as_sold and as_sold[0].accelerator else "no such accelerator"
    smallest = min(having, key=_size)
    raise NoOfferError(f"{instance_type} has {has}; {smallest.instance_type} has {_accelerator_of(smallest)}")


def _similar(name: str, known: Sequence[str]) -> list[str]:
    if accelerators.is_tpu(name) and (asked := re.fullmatch(r"(.*)-(\d+)", name.replace("v5e", "v5litepod"))):
        sizes = sorted(
            int(found[1])
            for other in known
            if (found := re.fullmatch(rf"{re.escape(asked[1])}-(\d+)", other))
        )
        return (
            [f"{asked[1]}-{next((size for size in sizes if size >= int(asked[2])), sizes[-1])}"]
            if sizes
            else []
        )
    # A longer name, or the slips that fingers make.
    near = (
        other for other in known if other.startswith(name) or sorted(name.replace("O", "0")) == sorted(other)
    )
    return sorted(near)[:5]


def _meeting(machines: Iterable[Machine], cpus: Amount | None, memory: Amount | None) -> list[Machine]:
    return [
        machine
        for machine in machines
        if (cpus is None or cpus.is_met_by(machine.cpus))
        and (memory is None or memory.is_met_by(machine.memory_gb, machine.cpus))
    ]


def _nearest_size(
    catalog: Catalog, machines: Sequence[Machine], cpus: Amount | None, memory: Amount | None
) -> str:
    if not machines:
        return "it has no general-purpose machine"
    wants = [f"{cpus} CPUs"] if cpus else []
    if memory:
        wants.append(
            f"{format_number(memory.value)} GB for each CPU" if memory.per_cpu else f"{memory} GB of memory"
        )
    asked = " and ".join(wants)
    same_kind = len({(machine.accelerator, machine.accelerator_count) for machine in machines}) == 1
    nothing = (
        f"nothing with {_accelerator_of(machines[0])}" if same_kind and machines[0].accelerator else "nothing"
    )

    or_more = [
        amount and Amount(amount.value, not amount.per_cpu, amount.per_cpu) for amount in (cpus, memory)
    ]
    if larger := _meeting(machines, *or_more):
        return f"{nothing} has exactly {asked}; {_described(min(larger, key=_size))}, which + would allow"
    unasked = [machine for machine in catalog.by_accelerator.get(None, []) if machine.unusual]
    if not machines[0].accelerator and (passed_over := _meeting(unasked, cpus, memory)):
        found = min(passed_over, key=_size)
        return f"{found.instance_type} has {asked}, but it is {found.unusual}; name it as instance_type"
    if enough_cpus := _meeting(machines, or_more[0], None):
        per_cpu = memory is not None and memory.per_cpu
        nearest = max(
            enough_cpus, key=lambda machine: machine.memory_gb / (machine.cpus or 1 if per_cpu else 1)
        )
    else:
        nearest = max(machines, key=_size)
    return f"{nothing} has {asked}; {_described(nearest)}"


def _with_local_disk(local_disk: str, machines: list[Machine]) -> list[Machine]:
    kind, size = units.parse_local_disk(local_disk)
    if fitting := [
        m for m in machines if size.is_met_by(round(m.local_ssd_gb)) and (m.has_nvme or kind == "ssd")
    ]:
        return fitting
    raise NoOfferError(f"its catalog lists no such machine with the local disk {local_disk}")


def _size(machine: Machine) -> tuple[float, float]:
    return machine.cpus, machine.memory_gb


def _accelerator_of(machine: Machine) -> str:
    return f"{machine.accelerator}:{format_number(machine.accelerator_count)}"


def _described(machine: Machine) -> str:
    memory = format_number(round(machine.memory_gb, 2))
    return f"{machine.instance_type} has {format_number(machine.cpus)} CPUs and {memory} GB"
