"""SkyPilot's spellings of amounts. Each parser raises ValueError with the forms that it takes."""

import contextlib
import math
import re
from dataclasses import dataclass

MAX_SECONDS = 10 * 365 * 24 * 3600
MAX_PORT = 65535

_NUMBER = r"((?:\d{1,20}(?:\.\d{0,30})?|\.\d{1,30})(?:e-\d{1,3})?)"
_GB_PER_UNIT = {"k": 2.0**-20, "m": 2.0**-10, "g": 1.0, "t": 2.0**10, "p": 2.0**20}
_MINUTES_PER_UNIT = {"": 1, "m": 1, "h": 60, "d": 24 * 60, "w": 7 * 24 * 60}


@dataclass(frozen=True)
class Amount:
    value: float
    at_least: bool = False
    per_cpu: bool = False

    def is_met_by(self, present: float, cpus: float = 0) -> bool:
        if self.per_cpu:
            return present >= self.value * cpus
        return present >= self.value if self.at_least else present == self.value

    def __str__(self) -> str:
        return format_number(self.value) + ("+" if self.at_least else "x" if self.per_cpu else "")


def format_number(value: float) -> str:
    return f"{value:.9f}".rstrip("0").rstrip(".")


def parse_cpus(text: object) -> Amount:
    match = re.fullmatch(rf"{_NUMBER}\s*(\+?)", str(text).strip())
    if not match or not _is_amount(float(match[1])):
        raise ValueError(f"{text!r} is not a number of CPUs; write 4 for exactly four, or 4+ for at least")
    return Amount(float(match[1]), at_least=bool(match[2]))


def parse_memory(text: object) -> Amount:
    """In GB, where every unit is binary. A bare 0 is Slurm's way to ask for all of it."""
    match = re.fullmatch(rf"{_NUMBER} ?(?:(x)|(?:([kmgtp])(?:b|ib?))? ?(\+)?)", str(text).strip().lower())
    if match and (_is_amount(value := float(match[1]) * _GB_PER_UNIT[match[3] or "g"]) or match[0] == "0"):
        return Amount(value, at_least=bool(match[4]), per_cpu=bool(match[2]))
    raise ValueError(f"{text!r} is not an amount of memory; write 16, 16+, 512MB, 32GB+ or 4x (GB per CPU)")


def parse_minutes(text: object) -> int:
    match = re.fullmatch(r"(\d{1,20})\s*([mhdw]?)", str(text).strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a time; write whole minutes, or 10m, 2h, 1d or 1w")
    return int(match[1]) * _MINUTES_PER_UNIT[match[2]]


def parse_seconds(text: object) -> int:
    match = re.fullmatch(r"(\d{1,20})\s*([smhdw]?)", str(text).strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a time; write whole seconds, or 30s, 5m or 1h")
    return int(match[1]) * (1 if match[2] in ("", "s") else 60 * _MINUTES_PER_UNIT[match[2]])


def parse_whole_gb(text: object) -> int:
    with contextlib.suppress(ValueError):
        size = parse_memory(text)
        if size.value and size.value.is_integer() and not (size.at_least or size.per_cpu):
            return int(size.value)
    raise ValueError(f"{text!r} is not a whole number of GB; write 256, 512GB or 1TB, with no +")


def parse_count(text: str) -> float:
    if not re.fullmatch(_NUMBER, text) or not _is_amount(float(text)):
        raise ValueError(f"{text!r} is not a count above zero")
    return float(text)


def parse_local_disk(text: object) -> tuple[str, Amount]:
    match = re.fullmatch(rf"(nvme|ssd)?(?:(?:^|:){_NUMBER}(\+?))?", str(text).strip().lower())
    if not match or not match[0] or not _is_amount(float(match[2] or 1)):
        raise ValueError(f"{text!r} is not a local disk; write nvme, nvme:1000+, ssd:500 or 1000+")
    return match[1] or "nvme", Amount(float(match[2]), bool(match[3])) if match[2] else Amount(
        100, at_least=True
    )


def parse_ports(value: object) -> list[str]:
    """In order, with ranges that touch joined."""
    spans: list[list[int]] = []
    for item in value if isinstance(value, list) else [value]:
        for part in str(item).split(","):
            match = re.fullmatch(r"(\d{1,5}) ?(?:- ?(\d{1,5}))?", part.strip())
            if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= MAX_PORT:
                raise ValueError(f"{item!r} is not a port; write 8080 or 10000-10010, up to {MAX_PORT}")
            spans.append([int(match[1]), int(match[2] or match[1])])
    joined: list[list[int]] = []
    for first, last in sorted(spans):
        if joined and first <= joined[-1][1] + 1:
            joined[-1][1] = max(joined[-1][1], last)
        else:
            joined.append([first, last])
    return [str(first) if first == last else f"{first}-{last}" for first, last in joined]


def each_port(ranges: list[str]) -> list[int]:
    """For what `parse_ports` has returned."""
    ends = [span.split("-") for span in ranges]
    return [port for span in ends for port in range(int(span[0]), int(span[-1]) + 1)]


def _is_amount(value: float) -> bool:
    return math.isfinite(value) and round(value, 9) > 0
