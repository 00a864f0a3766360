"""How large a node to make, on machines that several clusters share. Pure."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from skyfleet.placement.choice import memory_gb
from skyfleet.placement.fit import NoOfferError, NoSuchAcceleratorError
from skyfleet.providers.gpu_names import Gpu
from skyfleet.schemas.offers import Amounts, Offer
from skyfleet.task import accelerators
from skyfleet.task.resources import Resources
from skyfleet.task.units import format_number, parse_cpus, parse_memory

DEFAULT_CPUS, DEFAULT_GB_PER_CPU = 2, 1
CPUS_PER_GPU, GB_PER_CPU_WITH_GPUS = 4, 4


@dataclass(frozen=True)
class Machine:
    cpus: float
    memory: float
    gpus: tuple[Gpu, ...] = ()

    def of_kind(self, name: str) -> list[Gpu]:
        return [gpu for gpu in self.gpus if gpu.is_a(name)]

    def holds(self, node: Offer) -> bool:
        has_gpus = all(len(self.of_kind(name)) >= count for name, count in node.accelerators.items())
        return has_gpus and node.cpus <= self.cpus + 1e-6 and node.memory <= self.memory + 1e-6

    @property
    def kinds(self) -> Counter[str]:
        return Counter(accelerators.canonical(gpu.names[0]) for gpu in self.gpus)

    def amounts(self, kind: str | None) -> Amounts:
        return Amounts(cpus=self.cpus, memory=self.memory, accelerators=self.kinds[kind or ""])

    def as_offers(self, place: Offer) -> list[Offer]:
        whole = place.model_copy(update={"cpus": self.cpus, "memory": self.memory})
        kinds = [{name: float(count)} for name, count in self.kinds.items()] or [{}]
        return [whole.model_copy(update={"accelerators": kind}) for kind in kinds]


def node_for(resources: Resources, num_nodes: int, machines: Sequence[Machine], place: Offer) -> Offer:
    """Each node gets a machine of its own. Raises NoOfferError unless they would fit on empty ones.

    What the task leaves open is never more than its GPUs' share of a machine, or some would be stranded.
    """
    gpus = {name: float(math.ceil(count)) for name, count in (resources.accelerators or {}).items()}
    devices = sum(gpus.values())
    cpus = parse_cpus(resources.cpus).value if resources.cpus else 0
    memory = parse_memory(resources.memory) if resources.memory and resources.memory != "0" else None

    def sized(cpus: float, gigabytes: float) -> Offer:
        gigabytes = memory_gb(memory, cpus) if memory else gigabytes
        return place.model_copy(update={"accelerators": gpus, "cpus": cpus, "memory": gigabytes})

    fitting = _require_room(sized(cpus, 0), num_nodes, machines)
    shares = [(machine, devices / len(machine.gpus) if devices else 1) for machine in fitting]
    usual = CPUS_PER_GPU * devices or DEFAULT_CPUS
    cpus = cpus or _rounded_down(min(usual, *(machine.cpus * share for machine, share in shares)))
    usual = cpus * (GB_PER_CPU_WITH_GPUS if devices else DEFAULT_GB_PER_CPU)
    node = sized(cpus, _rounded_down(min(usual, *(machine.memory * share for machine, share in shares))))
    _require_room(node, num_nodes, fitting)
    return node


def _require_room(node: Offer, num_nodes: int, machines: Sequence[Machine]) -> list[Machine]:
    for name in node.accelerators:
        present = ", ".join(sorted({kind for machine in machines for kind in machine.kinds}))
        if not (machines := [machine for machine in machines if machine.of_kind(name)]):
            raise NoSuchAcceleratorError(f"there is no {name}" + f"; there is {present}" * bool(present))
    if not machines:
        raise NoOfferError("it has no machines")
    if not (fitting := [machine for machine in machines if machine.holds(node)]):
        largest = max(machines, key=lambda one: (len(one.gpus) * bool(node.gpus), one.cpus, one.memory))
        has = [f"{name}:{count}" for name, count in largest.kinds.items()]
        has += [f"{format_number(largest.cpus)} CPUs and {largest.memory:.1f} GB"]
        raise NoOfferError(f"no machine is large enough; the largest has {', '.join(has)}")
    if len(fitting) < num_nodes:
        raise NoOfferError(f"{num_nodes} nodes need a machine each, and only {len(fitting)} would do")
    return fitting


def _rounded_down(amount: float) -> float:
    return math.floor(amount * 100) / 100
