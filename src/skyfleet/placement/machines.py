"""A cloud's price list, grouped by kind of machine."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

# The hourly price, the region and the zone. A plain tuple, since a catalog has 100,000 of them.
Price = tuple[float, str, str]


@dataclass
class Machine:
    instance_type: str
    cpus: float
    memory_gb: float
    # Cheapest first; for spot if the argument is true.
    load_prices: Callable[[bool], Sequence[Price]]
    accelerator: str | None = None
    accelerator_count: float = 0
    local_ssd_gb: float = 0
    has_nvme: bool = False
    is_arm: bool = False
    # Why it is not picked for a task that names neither it nor its accelerator.
    unusual: str | None = None
    # For a TPU: whether it is a TPU VM or hangs off a host. None for anything else.
    tpu_vm: bool | None = None
    # A cloud that lets the host be chosen needs a default size for it.
    host_is_chosen: bool = False

    def __post_init__(self) -> None:
        self.prices = functools.cache(self.load_prices)


@dataclass
class Catalog:
    cloud: str
    machines: list[Machine]
    zones_by_region: dict[str, set[str]]
    by_accelerator: dict[str | None, list[Machine]] = field(init=False)

    def __post_init__(self) -> None:
        self.by_accelerator = {}
        for machine in self.machines:
            self.by_accelerator.setdefault(machine.accelerator, []).append(machine)
