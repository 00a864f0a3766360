"""Which replicas to add and which to let go, on the way to a size and a version."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from skyfleet.lifecycle.serving import ReplicaState, ServiceState
from skyfleet.schemas.serving import ReplicaStatus, UpdateMode
from skyfleet_serve_controller.decisions import scaling
from skyfleet_serve_controller.decisions.values import Rules


@dataclass
class Plan:
    is_rolled_out: bool
    # By version and `is_fallback`.
    lacking: Counter[tuple[int, bool]] = field(default_factory=Counter)
    spare: list[ReplicaState] = field(default_factory=list)
    holds_back_new: bool = False


def plan(
    rules: Rules, state: ServiceState, target: int, staying: Sequence[ReplicaState], jobs: Mapping[int, int]
) -> Plan:
    """A ready replica goes only when others are ready to take its place, or the target has fallen."""
    best_first = sorted(
        staying,
        key=lambda r: (not _is_ready(r), -jobs.get(r.number, 0), r.version != state.stable_version, r.number),
    )
    new = [each for each in best_first if each.version == rules.version]
    total, ready = scaling.with_spares(rules.policy, target), sum(map(_is_ready, new))
    # At zero it is not proven yet, unless it is to have no replica at all.
    needed = target or min(scaling.with_spares(rules.policy, scaling.bounds(rules.policy)[1]), 1)
    made = Plan(is_rolled_out=state.stable_version == rules.version or ready >= needed)

    old = [each for each in best_first if each.version != rules.version]
    keep = 0 if made.is_rolled_out else total - ready * (rules.mode is UpdateMode.ROLLING)
    _keep_old(made, rules, state, old, keep)

    ready_as_written = sum(_is_ready(each) and not each.is_fallback for each in new)
    for is_fallback, wanted in scaling.mix(rules.policy, target, ready_as_written).items():
        of_kind = [each for each in new if each.is_fallback == is_fallback]
        made.lacking[rules.version, is_fallback] = max(wanted - len(of_kind), 0)
        for each in reversed(of_kind[wanted:]):
            if not _is_ready(each) or ready > target:
                made.spare.append(each)
                ready -= _is_ready(each)
    return made


def _keep_old(made: Plan, rules: Rules, state: ServiceState, old: Sequence[ReplicaState], keep: int) -> None:
    setbacks = [each for each in state.setbacks if each.version == rules.version]
    # Jobs can wait, so a pool that has no room for one more worker gives one up.
    keep = max(keep - (rules.is_pool and any(each.is_shortage for each in setbacks)), 0)
    kept = [each for each in old if _is_ready(each) or each.version == state.stable_version][:keep]
    made.spare += [each for each in old if each not in kept]
    made.holds_back_new = rules.mode is UpdateMode.BLUE_GREEN and any(map(_is_ready, kept))
    if state.stable_version and not made.is_rolled_out:
        # It heals, but grows only if the new version cannot.
        is_stalled = any(not (each.is_shortage or each.is_over) for each in setbacks)
        size = keep if is_stalled else min(keep, state.stable_size)
        made.lacking[state.stable_version, False] = max(size - len(kept), 0)


def _is_ready(replica: ReplicaState) -> bool:
    return replica.status is ReplicaStatus.READY
