"""What the fleet needs of a provider. Optional abilities are protocols of their own."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable
from uuid import UUID

from skyfleet.catalog.market import Market
from skyfleet.lifecycle.reports import Node
from skyfleet.schemas.offers import Offer
from skyfleet.task.resources import Resources
from skyfleet_proto.agent_pb2 import AgentConfig


@dataclass(frozen=True)
class ProviderContext:
    # Everything that the provider makes is tagged with this.
    deployment_id: UUID
    account: Mapping[str, Any]
    # For a cloud, whose offers come from its catalog.
    market: Market


@dataclass(frozen=True)
class LaunchOrder:
    cluster_id: UUID
    # The idempotency token. It is in the database before the provider sees it.
    attempt_id: UUID
    offer: Offer
    num_nodes: int
    # The provider fills in what differs by node.
    agent: AgentConfig
    # The alternative that the offer meets: its disk, image, labels and so on.
    resources: Resources
    # The provider's section of the config, as it applies to this workspace and region.
    settings: Mapping[str, Any]


class Provider(Protocol):
    """Every method is safe to repeat, and returns without waiting for a machine to boot."""

    # As SKYPILOT_CLUSTER_INFO spells it.
    display_name: str

    def __init__(self, context: ProviderContext) -> None: ...

    def check(self) -> None:
        """Raises DeniedError, with a remedy, if it cannot be used."""

    def offers(self, resources: Resources, num_nodes: int) -> Iterable[Offer]:
        """Best first. Raises NoOfferError instead of returning none."""

    def caveats(self, resources: Resources, mount_paths: Sequence[str]) -> list[str]:
        """What it would ignore or do differently. Raises DeniedError for a mount that it cannot make."""

    def launch(self, order: LaunchOrder) -> list[Node]:
        """Repeating an attempt returns the same nodes. Raises OutOfCapacityError or QuotaExceededError."""

    def observe(self, attempt_id: UUID | None = None) -> list[Node]:
        """This deployment's nodes in the account, or one attempt's. Raises instead of listing too few."""

    def terminate(self, attempt_id: UUID) -> None:
        """The nodes are gone once `observe` leaves them out."""

    def connect(self, node: Node) -> AbstractAsyncContextManager[str]:
        """A gRPC target that reaches the node's agent for as long as the context is open."""


@runtime_checkable
class Owned(Protocol):
    """Hardware that the team already has, and which is therefore used before anything is rented."""

    def capacity(self) -> list[Offer]: ...


@runtime_checkable
class Stoppable(Protocol):
    def stop(self, attempt_id: UUID) -> None:
        """Ends the nodes' processes and keeps their disks."""

    def start(self, attempt_id: UUID) -> None:
        """Starts those that are stopped. Raises OutOfCapacityError."""
