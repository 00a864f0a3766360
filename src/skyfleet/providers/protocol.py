"""What the fleet needs of a provider. Optional abilities are protocols of their own."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable
from uuid import UUID

from skyfleet.lifecycle.reports import Node
from skyfleet.schemas.clusters import Offer
from skyfleet.task.model import Resources
from skyfleet_proto.agent_pb2 import AgentConfig


@dataclass(frozen=True)
class LaunchOrder:
    cluster_id: UUID
    # The idempotency token. It is in the database before the provider sees it.
    attempt_id: UUID
    offer: Offer
    num_nodes: int
    # The provider fills in what differs by node.
    agent: AgentConfig


class Provider(Protocol):
    """Every method is safe to repeat, and returns without waiting for a machine to boot."""

    # As SKYPILOT_CLUSTER_INFO spells it.
    display_name: str

    def __init__(self, deployment_id: UUID, config: Mapping[str, Any]) -> None:
        """`config` is the account's. Everything that the provider makes is tagged with `deployment_id`."""

    def offers(self, resources: Resources, num_nodes: int) -> list[Offer]:
        """Best first. Raises NoOfferError instead of returning none."""

    def check_mounts(self, paths: Sequence[str]) -> list[str]:
        """What the user should know of them. Raises DeniedError, naming the path, for one it cannot have."""

    def launch(self, order: LaunchOrder) -> list[Node]:
        """Repeating an attempt returns the same nodes. Raises OutOfCapacityError."""

    def observe(self, attempt_id: UUID | None = None) -> list[Node]:
        """This deployment's nodes in the account, or one attempt's. Raises instead of listing too few."""

    def terminate(self, attempt_id: UUID) -> None:
        """The nodes are gone once `observe` leaves them out."""

    def connect(self, node: Node) -> AbstractAsyncContextManager[str]:
        """A gRPC target that reaches the node's agent for as long as the context is open."""


@runtime_checkable
class Stoppable(Protocol):
    def stop(self, attempt_id: UUID) -> None:
        """Ends the nodes' processes and keeps their disks."""

    def start(self, attempt_id: UUID) -> None:
        """Starts those that are stopped. Raises OutOfCapacityError."""
