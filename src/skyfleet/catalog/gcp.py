"""GCP lists its GPUs and TPUs apart from their hosts. This pairs them into machines that can be rented."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence

from skyfleet.placement.machines import Machine, Price
from skyfleet.task.accelerators import is_tpu

TPU_VM = "TPU-VM"
TPU_NODE_HOST = "n1-highmem-8"

# The hosts that come with a GPU, as a pattern in which {n} is the count.
_FIXED_HOSTS = {
    "A100": "a2-(highgpu|megagpu)-{n}g",
    "A100-80GB": "a2-ultragpu-{n}g",
    "H100": "a3-(highgpu|edgegpu)-{n}g(-nolssd)?",
    "H100-MEGA": "a3-megagpu-{n}g",
    "H200": "a3-ultragpu-{n}g(-nolssd)?",
    "B200": "a4-highgpu-{n}g",
}
_HOSTS_BY_COUNT = {
    "L4": {1: "g2-standard-(4|8|12|16|32)", 2: "g2-standard-24", 4: "g2-standard-48", 8: "g2-standard-96"},
    "RTXPRO6000": {count: f"g4-standard-{48 * count}" for count in (1, 2, 4, 8)},
}
# The vCPUs and GB of a TPU VM's host, which the catalog leaves out. The first pattern that matches counts.
_TPU_HOSTS = {
    "tpu-v4-.*": (240, 400),
    "tpu-v5litepod-1": (24, 48),
    "tpu-v5litepod-8": (224, 384),
    "tpu-v5litepod-.*": (112, 192),
    "tpu-v5p-.*": (208, 448),
    "tpu-v6e-1": (44, 176),
    "tpu-v6e-8": (180, 1440),
    "tpu-v6e-.*": (180, 720),
    ".*": (96, 334),
}
# These attach to any N1 host up to a number of vCPUs, by count.
_N1_CPU_LIMITS = {
    "K80": {1: 8, 2: 16, 4: 32, 8: 64},
    "P4": {1: 24, 2: 48, 4: 96},
    "P100": {1: 16, 2: 32, 4: 96},
    "T4": {1: 48, 2: 48, 4: 96},
    "V100": {1: 12, 2: 24, 4: 48, 8: 96},
}


def needs_its_gpus(instance_type: str) -> bool:
    return re.match(r"a\d|g[2-9]", instance_type) is not None


def pair_with_hosts(machines: Sequence[Machine]) -> Iterator[Machine]:
    hosts = [machine for machine in machines if machine.instance_type and not machine.accelerator]
    tpu_hosts = [host for host in hosts if host.instance_type == TPU_NODE_HOST]
    for machine in machines:
        if machine.instance_type:
            if machine.accelerator or not needs_its_gpus(machine.instance_type):
                yield machine
        elif machine.accelerator and is_tpu(machine.accelerator):
            yield _tpu_vm(machine)
            yield from (_attach(machine, host, tpu_vm=False) for host in tpu_hosts)
        else:
            chosen = machine.accelerator in _N1_CPU_LIMITS
            yield from (_attach(machine, host, host_is_chosen=chosen) for host in _hosts_for(machine, hosts))


def _hosts_for(gpu: Machine, hosts: Sequence[Machine]) -> list[Machine]:
    name, count = gpu.accelerator or "", int(gpu.accelerator_count)
    if limit := _N1_CPU_LIMITS.get(name, {}).get(count):
        return [
            h
            for h in hosts
            if h.cpus <= limit and re.fullmatch(r"n1-(standard|highmem|highcpu)-\d+", h.instance_type)
        ]
    pattern = _FIXED_HOSTS.get(name, "").format(n=count) or _HOSTS_BY_COUNT.get(name, {}).get(count)
    return [host for host in hosts if pattern and re.fullmatch(pattern, host.instance_type)]


def _tpu_vm(tpu: Machine) -> Machine:
    """Its host is included in the TPU's price, and not listed."""
    cpus, memory_gb = next(
        size for pattern, size in _TPU_HOSTS.items() if re.fullmatch(pattern, tpu.accelerator or "")
    )
    return dataclasses.replace(tpu, instance_type=TPU_VM, cpus=cpus, memory_gb=memory_gb, tpu_vm=True)


def _attach(
    accelerator: Machine, host: Machine, tpu_vm: bool | None = None, host_is_chosen: bool = False
) -> Machine:
    return dataclasses.replace(
        host,
        accelerator=accelerator.accelerator,
        accelerator_count=accelerator.accelerator_count,
        load_prices=functools.partial(_in_the_same_zones, accelerator, host),
        tpu_vm=tpu_vm,
        host_is_chosen=host_is_chosen,
    )


def _in_the_same_zones(accelerator: Machine, host: Machine, spot: bool) -> list[Price]:
    hosts = {zone: price for price, _, zone in host.prices(spot)}
    return sorted(
        (round(price + hosts[zone], 6), region, zone)
        for price, region, zone in accelerator.prices(spot)
        if zone in hosts
    )
