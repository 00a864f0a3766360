"""SkyPilot's spellings of amounts. Each parser raises ValueError with the forms that it takes."""

import math
import re
from dataclasses import dataclass

_NUMBER = r"((?:\d+\.?\d*|\.\d+)(?:e-\d+)?)"
_GB_PER_UNIT = {"k": 2.0**-20, "m": 2.0**-10, "g": 1.0, "t": 2.0**10, "p": 2.0**20}
_MINUTES_PER_UNIT = {"": 1, "m": 1, "h": 60, "d": 24 * 60, "w": 7 * 24 * 60}


@dataclass(frozen=True)
class Amount:
    value: float
    at_least: bool = False
    per_cpu: bool = False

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
    """In GB, where every unit is binary."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:(x)|(?:([kmgtp])(?:b|ib?))?\s*(\+)?)", str(text).strip().lower())
    if match and _is_amount(value := float(match[1]) * _GB_PER_UNIT[match[3] or "g"]):
        return Amount(value, at_least=bool(match[4]), per_cpu=bool(match[2]))
    raise ValueError(f"{text!r} is not an amount of memory; write 16, 16+, 512MB, 32GB+ or 4x (GB per CPU)")


def parse_minutes(text: object) -> int:
    match = re.fullmatch(r"(\d+)\s*([mhdw]?)", str(text).strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a time; write whole minutes, or 10m, 2h, 1d or 1w")
    return int(match[1]) * _MINUTES_PER_UNIT[match[2]]


def parse_accelerator(text: str) -> tuple[str, float]:
    match = re.fullmatch(rf"([\w.-]+)(?:\s*:\s*{_NUMBER})?", text.strip(), re.ASCII)
    if not match or not _is_amount(count := float(match[2] or 1)):
        raise ValueError(f"{text!r} is not an accelerator; write A100, A100:8 or T4:0.5")
    return match[1], count


def _is_amount(value: float) -> bool:
    return math.isfinite(value) and round(value, 9) > 0
