"""Whether more machines fit within the quotas that apply to them. Pure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from skyfleet.schemas.offers import Offer
from skyfleet.schemas.quotas import ANY_GPU, Quota
from skyfleet.task.units import format_number

# Sums of prices and of fractions of a GPU are not exact.
_ROUNDING = 1e-9


class OverQuota(StrEnum):
    WORKSPACE = "workspace"
    USER = "user"
    # No machine that is given back would help.
    LASTING = "lasting"

    @property
    def rank(self) -> int:
        return list(OverQuota).index(self)


@dataclass
class Use:
    gpus: Counter[str] = field(default_factory=Counter)
    nodes: int = 0
    hourly_cost: float = 0
    monthly_cost: float = 0

    def add(self, accelerators: dict[str, float], nodes: int, hourly_cost: float) -> "Use":
        self.gpus.update({name: count * nodes for name, count in accelerators.items()})
        self.nodes += nodes
        self.hourly_cost += hourly_cost
        return self

    def of_gpu(self, name: str) -> float:
        return sum(count for kind, count in self.gpus.items() if name.upper() in (ANY_GPU, kind.upper()))


@dataclass(frozen=True)
class Allowance:
    kind: OverQuota
    whose: str
    quota: Quota
    used: Use


@dataclass(frozen=True)
class Refusal:
    kind: OverQuota
    reason: str


def refusal_of(offer: Offer, nodes: int, allowances: Sequence[Allowance]) -> Refusal | None:
    """The one that will last longest. A user's own comes before the workspace's."""
    wanted = Use().add(offer.accelerators, nodes, offer.price * nodes)
    found = [refusal for allowance in allowances for refusal in _refusals(wanted, allowance)]
    return max(found, key=lambda refusal: refusal.kind.rank, default=None)


def _refusals(wanted: Use, allowance: Allowance) -> Iterable[Refusal]:
    quota, used, whose = allowance.quota, allowance.used, allowance.whose
    if quota.monthly_cost is not None and used.monthly_cost >= quota.monthly_cost and wanted.hourly_cost:
        spent = f"${used.monthly_cost:,.2f} of ${quota.monthly_cost:,.2f} is spent this month"
        yield Refusal(OverQuota.LASTING, f"{whose}'s budget: {spent}")
    measures = [
        *(
            (f"{name} GPUs".removeprefix(f"{ANY_GPU} "), limit, used.of_gpu(name), wanted.of_gpu(name))
            for name, limit in quota.gpus.items()
        ),
        ("nodes", quota.nodes, used.nodes, wanted.nodes),
        ("dollars an hour", quota.hourly_cost, used.hourly_cost, wanted.hourly_cost),
    ]
    for unit, limit, held, more in measures:
        if limit is not None and more and held + more > limit + _ROUNDING:
            shown = [format_number(round(figure, 2)) for figure in (held, limit, more)]
            figures = f"{shown[0]} of {shown[1]} {unit} in use, and this needs {shown[2]}"
            yield Refusal(
                OverQuota.LASTING if more > limit else allowance.kind, f"{whose}'s quota: {figures}"
            )
