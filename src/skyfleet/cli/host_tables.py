"""Owned machines, with what they have and what is free."""

from collections.abc import Sequence

import click

from skyfleet.cli import output
from skyfleet.schemas.offers import Host
from skyfleet.task.units import format_number

UNLABELLED = "unlabelled"
# The providers that have machines to list, and what each calls a region.
REGIONS = {"kubernetes": "CONTEXT", "ssh": "POOL", "slurm": "CLUSTER"}


def print_hosts(hosts: Sequence[Host], provider: str) -> None:
    by_kind: dict[tuple[str | None, str], list[Host]] = {}
    for host in hosts:
        if host.total.accelerators:
            by_kind.setdefault((host.region, host.accelerator or UNLABELLED), []).append(host)
    summary: list[dict[str, object]] = [
        {
            REGIONS[provider]: region,
            "GPU": name,
            "PER NODE": ", ".join(map(format_number, sorted({host.total.accelerators for host in having}))),
            "FREE": _free(having, "accelerators"),
        }
        for (region, name), having in by_kind.items()
    ]
    output.print_table(summary, "No node has an accelerator." if hosts else "No node there matches.")
    if hosts:
        click.echo()
        output.print_table([_row(host, provider) for host in hosts], "")
    if any(host.free is None for host in hosts):
        output.remark("? is unknown: the server may not list the pods of every namespace.")
    if any(name == UNLABELLED for _, name in by_kind):
        output.remark("'skyfleet gpus label' names NVIDIA GPUs that have no label.")


def _row(host: Host, provider: str) -> dict[str, object]:
    has_gpus = bool(host.total.accelerators)
    return {
        REGIONS[provider]: host.region,
        "NODE": host.name,
        **({"PARTITIONS": ",".join(host.zones)} if provider == "slurm" else {}),
        "GPU": host.accelerator or UNLABELLED * has_gpus,
        "FREE GPUS": _free([host], "accelerators") if has_gpus else None,
        "FREE CPUS": _free([host], "cpus"),
        "FREE MEMORY": f"{_free([host], 'memory')} GB",
        "STATE": host.problem or "ready",
    }


def _free(hosts: Sequence[Host], amount: str) -> str:
    total = sum(getattr(host.total, amount) for host in hosts)
    known = all(host.free for host in hosts)
    free = format_number(round(sum(getattr(host.free, amount) for host in hosts), 1)) if known else "?"
    return f"{free} of {format_number(round(total, 1))}"
