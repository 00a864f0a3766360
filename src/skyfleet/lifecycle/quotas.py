"""Whether more machines fit within the quotas that apply to them. Pure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from skyfleet.schemas.offers import Offer
from skyfleet.schemas.quotas import ANY_GPU, Quota
from skyfleet.task.accelerators import canonical
from skyfleet.task.units import format_number

# Sums of prices and of fractions of a GPU are not exact.
_ROUNDING = 1e-9
_NODES, _DOLLARS = "nodes", "dollars an hour"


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
        self.gpus.update({canonical(name): count * nodes for name, count in accelerators.items()})
        self.nodes += nodes
        self.hourly_cost += hourly_cost
        return self

    def add_offer(self, offer: Offer, nodes: int) -> "Use":
        return self.add(offer.accelerators, nodes, offer.price * nodes)

    def of(self, measure: str) -> float:
        if measure in (_NODES, _DOLLARS):
            return self.nodes if measure == _NODES else self.hourly_cost
        return sum(count for kind, count in self.gpus.items() if measure in (_gpus(ANY_GPU), _gpus(kind)))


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
    # What it is short of, for `Use.of`, and by how much.
    measure: str = ""
    shortfall: float = 0


def refusal_of(offer: Offer, nodes: int, allowances: Sequence[Allowance]) -> Refusal | None:
    """The one that will last longest. A user's own comes before the workspace's."""
    wanted = Use().add_offer(offer, nodes)
    found = [refusal for allowance in allowances for refusal in _refusals(wanted, allowance)]
    return max(found, key=lambda refusal: refusal.kind.rank, default=None)


def _refusals(wanted: Use, allowance: Allowance) -> Iterable[Refusal]:
    quota, used, whose = allowance.quota, allowance.used, allowance.whose
    if quota.monthly_cost is not None and used.monthly_cost >= quota.monthly_cost and wanted.hourly_cost:
        spent = f"${used.monthly_cost:,.2f} of ${quota.monthly_cost:,.2f} is spent this month"
        yield Refusal(OverQuota.LASTING, f"{whose}'s budget: {spent}")
    limits = {_gpus(name): limit for name, limit in quota.gpus.items()}
    for measure, limit in (*limits.items(), (_NODES, quota.nodes), (_DOLLARS, quota.hourly_cost)):
        held, more = used.of(measure), wanted.of(measure)
        if limit is not None and more and (shortfall := held + more - limit - _ROUNDING) > 0:
            shown = [format_number(round(figure, 2)) for figure in (held, limit, more)]
            reason = f"{whose}'s quota: {shown[0]} of {shown[1]} {measure} in use, and this needs {shown[2]}"
            yield Refusal(OverQuota.LASTING if more > limit else allowance.kind, reason, measure, shortfall)


def _gpus(name: str) -> str:
    return "GPUs" if name == ANY_GPU else f"{canonical(name)} GPUs"
