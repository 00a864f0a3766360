"""A cluster's status, as one function of what we are doing to it and what is reported of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from skyfleet.lifecycle.reports import AgentReport, Node, NodeState
from skyfleet.schemas.clusters import ClusterStatus, EndCause

SHOWN_DETAILS = 3


class Activity(StrEnum):
    """A change that a command has begun and not finished."""

    LAUNCHING = "launching"
    STOPPING = "stopping"
    TERMINATING = "terminating"
    AUTOSTOPPING = "autostopping"


@dataclass(frozen=True)
class Status:
    status: ClusterStatus
    reason: str | None = None
    # Set when the reports alone show that the cluster is over.
    end_cause: EndCause | None = None


def derive_status(
    activity: Activity | None,
    num_nodes: int,
    nodes: Sequence[Node],
    agent: AgentReport | None,
    autodown: bool,
) -> Status:
    if activity is Activity.AUTOSTOPPING:
        return Status(ClusterStatus.AUTOSTOPPING, "idle for as long as its autostop allows")
    if activity is Activity.LAUNCHING:
        return Status(ClusterStatus.INIT, _explained(activity.value, nodes))
    if activity is Activity.TERMINATING and (left := [node for node in nodes if node.refusal]):
        names = ", ".join(node.id for node in left[:5]) + ", ..." * (len(left) > 5)
        return Status(ClusterStatus.INIT, f"terminating; still trying to end {names}: {left[0].refusal}")
    if activity is not None:
        return Status(ClusterStatus.INIT, activity.value)

    by_state = {state: {node.index for node in nodes if node.state is state} for state in NodeState}
    gone = set(range(num_nodes)) - {node.index for node in nodes} | by_state[NodeState.ENDED]
    autostopped = any(node.powered_itself_off and node.index == 0 for node in nodes)
    if autostopped and autodown:
        return Status(
            ClusterStatus.TERMINATED, "it was idle, and ended itself by autodown", EndCause.AUTODOWN
        )
    if len(gone) == num_nodes:
        reason = _explained("its nodes are gone", nodes) if nodes else "the provider has none of its nodes"
        return Status(ClusterStatus.TERMINATED, reason, EndCause.VANISHED)
    if autodown and 0 in gone:
        reason = _explained("its head is gone, so autodown ended the rest", nodes)
        return Status(ClusterStatus.TERMINATED, reason, EndCause.VANISHED)
    if not gone and len(by_state[NodeState.STOPPED]) == num_nodes:
        return Status(
            ClusterStatus.STOPPED,
            _explained("it was idle, and stopped itself" if autostopped else "all nodes are stopped", nodes),
        )

    troubles = {
        "gone": gone,
        "stopped": by_state[NodeState.STOPPED],
        "booting": by_state[NodeState.BOOTING],
        "in an unknown state": by_state[NodeState.UNKNOWN],
    }
    found = [f"{len(at)} of {num_nodes} nodes {word} ({_names(at)})" for word, at in troubles.items() if at]
    if trouble := "; ".join(found) or _agents_trouble(agent):
        return Status(ClusterStatus.INIT, _explained(trouble, nodes))
    return Status(ClusterStatus.UP, details(nodes) or None)


def details(nodes: Sequence[Node]) -> str:
    """What the provider says of the nodes, with each thing said once."""
    by_detail: dict[str, list[int]] = {}
    for node in nodes:
        if node.detail:
            by_detail.setdefault(node.detail, []).append(node.index)
    return "; ".join([f"{_names(at)}: {detail}" for detail, at in by_detail.items()][:SHOWN_DETAILS])


def _explained(reason: str, nodes: Sequence[Node]) -> str:
    return "; ".join(filter(None, [reason, details(nodes)]))


def _agents_trouble(agent: AgentReport | None) -> str:
    if agent is None:
        return "waiting for the agent on the head node"
    return agent.fault or (
        f"the agent is silent on {_names(agent.silent_nodes)}" if agent.silent_nodes else ""
    )


def _names(indexes: Collection[int]) -> str:
    names = [f"worker{index}" if index else "head" for index in sorted(indexes)]
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
