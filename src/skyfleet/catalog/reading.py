"""Parses a `vms.csv` of SkyPilot's formats v5 to v8."""

import csv
import io
import math
import operator
from collections import defaultdict

from skyfleet.catalog import gcp
from skyfleet.catalog.families import why_unusual
from skyfleet.errors import SkyfleetError
from skyfleet.placement.machines import Catalog, Machine, Price
from skyfleet.task.accelerators import ON_ARM, canonical

_KIND = ("InstanceType", "AcceleratorName", "AcceleratorCount", "vCPUs", "MemoryGiB")
_REQUIRED = (*_KIND, "Price", "Region")


class CatalogError(SkyfleetError):
    pass


def parse_catalog(cloud: str, content: bytes) -> Catalog:
    try:
        header, kinds = _rows_by_kind(content.decode("utf-8-sig"))
        machines = [_machine(cloud, header, rows) for rows in kinds]
    except (ValueError, csv.Error) as error:
        raise CatalogError(f"it is not a catalog: {error}") from None
    zones: defaultdict[str, set[str]] = defaultdict(set)
    for region, zone in {
        price[1:] for machine in machines for spot in (False, True) for price in machine.prices(spot)
    }:
        zones[region].update([zone] if zone else [])
    if not zones:
        raise CatalogError("it is not a catalog: it has no prices")
    rentable = gcp.pair_with_hosts(machines) if cloud == "gcp" else (m for m in machines if m.instance_type)
    return Catalog(cloud, list(rentable), dict(zones))


def _rows_by_kind(text: str) -> tuple[list[str], list[list[list[str]]]]:
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    header = [name.strip() for name in next(reader, [])]
    if missing := [name for name in _REQUIRED if name not in header]:
        raise ValueError(f"its first line has no column {missing[0]}")
    kind_of = operator.itemgetter(*map(header.index, _KIND))
    kinds: defaultdict[object, list[list[str]]] = defaultdict(list)
    for row in reader:
        if len(row) == len(header):
            kinds[kind_of(row)].append(row)
        elif any(row):
            raise ValueError(f"line {reader.line_num} has {len(row)} fields, and the first has {len(header)}")
    if not kinds:
        raise ValueError("it has no rows")
    return header, list(kinds.values())


def _machine(cloud: str, header: list[str], rows: list[list[str]]) -> Machine:
    facts = defaultdict(str, zip(header, (value.strip() for value in rows[0]), strict=True))
    unusual = why_unusual(cloud, facts["InstanceType"], facts["Arch"])
    # A GCP host can be free beside its GPUs. Elsewhere 0 stands for "not offered".
    may_be_free = cloud == "gcp" and gcp.needs_its_gpus(facts["InstanceType"])
    prices = {
        spot: _prices(header, rows, "SpotPrice" if spot else "Price", may_be_free) for spot in (False, True)
    }
    count = _number(facts["AcceleratorCount"]) if facts["AcceleratorName"] else 0
    local_gb = _number(facts["LocalDiskSize"]) * _number(facts["LocalDiskCount"])
    return Machine(
        instance_type=facts["InstanceType"],
        cpus=_number(facts["vCPUs"]),
        memory_gb=_number(facts["MemoryGiB"]),
        load_prices=prices.__getitem__,
        accelerator=canonical(facts["AcceleratorName"]) if count else None,
        accelerator_count=count,
        local_ssd_gb=local_gb if facts["LocalDiskType"].lower() == "ssd" else 0,
        has_nvme=facts["NVMeSupported"].lower() == "true",
        is_arm=unusual == "ARM" or canonical(facts["AcceleratorName"]) in ON_ARM,
        unusual=unusual,
    )


def _prices(header: list[str], rows: list[list[str]], column: str, may_be_free: bool) -> list[Price]:
    if column not in header:
        return []
    price, region = header.index(column), header.index("Region")
    zone = header.index("AvailabilityZone") if "AvailabilityZone" in header else None
    listed = [
        (float(row[price]), row[region], "" if zone is None else row[zone])
        for row in rows
        if row[price].strip()
    ]
    return sorted(item for item in listed if 0 < item[0] < math.inf or (may_be_free and item[0] == 0))


def _number(text: str) -> float:
    value = float(text or 0)
    return value if math.isfinite(value) else 0
