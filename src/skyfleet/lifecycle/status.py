"""A cluster's status, as one function of what we are doing to it and what is reported of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from skyfleet.lifecycle.reports import AgentReport, Node, NodeState
from skyfleet.schemas.clusters import ClusterStatus, EndCause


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
    if activity is not None:
        return Status(ClusterStatus.INIT, activity.value)
    if not nodes:
        return Status(ClusterStatus.TERMINATED, "the provider has none of its nodes", EndCause.VANISHED)

    gone = set(range(num_nodes)) - {node.index for node in nodes}
    by_state = {state: {node.index for node in nodes if node.state is state} for state in NodeState}
    autostopped = any(node.powered_itself_off and node.index == 0 for node in nodes)
    if autostopped and autodown:
        return Status(
            ClusterStatus.TERMINATED, "it was idle, and ended itself by autodown", EndCause.AUTODOWN
        )
    if not gone and len(by_state[NodeState.STOPPED]) == num_nodes:
        return Status(
            ClusterStatus.STOPPED,
            "it was idle, and stopped itself" if autostopped else "all nodes are stopped",
        )

    troubles = {
        "gone": gone,
        "stopped": by_state[NodeState.STOPPED],
        "booting": by_state[NodeState.BOOTING],
        "in an unknown state": by_state[NodeState.UNKNOWN],
    }
    if found := [
        f"{len(at)} of {num_nodes} nodes {word} ({_names(at)})" for word, at in troubles.items() if at
    ]:
        return Status(ClusterStatus.INIT, "; ".join(found))
    if agent is None:
        return Status(ClusterStatus.INIT, "waiting for the agent on the head node")
    if agent.fault:
        return Status(ClusterStatus.INIT, agent.fault)
    if agent.silent_nodes:
        return Status(ClusterStatus.INIT, f"the agent is silent on {_names(agent.silent_nodes)}")
    return Status(ClusterStatus.UP)


def _names(indexes: Collection[int]) -> str:
    names = [f"worker{index}" if index else "head" for index in sorted(indexes)]
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
