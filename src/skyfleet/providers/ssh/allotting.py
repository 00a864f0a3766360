"""What a host has free, and which hosts and GPUs a cluster gets. Pure."""

from collections.abc import Collection, Mapping

from skyfleet.lifecycle.reports import as_text
from skyfleet.providers.gpu_names import parse_nvidia_smi
from skyfleet.providers.sizing import Machine
from skyfleet.schemas.offers import Offer
from skyfleet_proto.host_pb2 import HostView, NodeOrder, NodeStatus

# With less, a host takes no new node; with less still, its nodes are told that it is full.
NEEDED_BYTES, FULL_BYTES = 256 * 2**20, 2**20


def whole(view: HostView) -> Machine:
    return Machine(view.cpus, view.memory, tuple(parse_nvidia_smi(view.gpu_listing)))


def live_orders(view: HostView) -> list[NodeOrder]:
    return [
        node.order for node in view.nodes if node.status.phase in (NodeStatus.STARTING, NodeStatus.RUNNING)
    ]


def free(view: HostView) -> Machine:
    """GPUs that a stopped node will want back come last."""
    live, machine = live_orders(view), whole(view)
    held = {index for order in live for index in order.gpus}
    remembered = {index for node in view.nodes for index in node.order.gpus}
    return Machine(
        max(0, machine.cpus - sum(order.cpus for order in live)),
        max(0, machine.memory - sum(order.memory for order in live)),
        tuple(sorted((g for g in machine.gpus if g.index not in held), key=lambda g: g.index in remembered)),
    )


def why_unusable(view: HostView) -> str | None:
    if view.free_bytes < NEEDED_BYTES:
        return f"its disk is full: {view.free_bytes >> 20} MB are free in {as_text(view.folder)}"
    return None


def why_no_room(view: HostView, node: Offer, ports: Collection[int], needs_engine: bool) -> str | None:
    if needs_engine and view.engine_problem:
        return as_text(view.engine_problem)
    if not whole(view).holds(node):
        return as_text(view.gpu_problem) or "it is too small"
    if taken := {port for order in live_orders(view) for port in order.ports} & set(ports):
        return f"another cluster has opened port {min(taken)}"
    room = free(view)
    for name, count in node.accelerators.items():
        if len(room.of_kind(name)) < count:
            return f"{len(room.of_kind(name))} of its {name} GPUs are free"
    if not room.holds(node):
        return f"{room.cpus:g} CPUs and {room.memory:.1f} GB are free"
    return why_unusable(view)


def choose(
    views: Mapping[str, HostView], node: Offer, num_nodes: int, ports: Collection[int], needs_engine: bool
) -> dict[str, list[str]] | None:
    """The GPUs on each host, in node order. The fullest go first, to leave whole hosts for large tasks."""
    rooms = {
        name: free(view) for name, view in views.items() if not why_no_room(view, node, ports, needs_engine)
    }
    # Work that needs no GPU is spread, and keeps off the hosts whose GPUs it could strand.
    best = sorted(rooms, key=lambda name: (len(rooms[name].gpus), -rooms[name].cpus, name))[:num_nodes]
    if len(best) < num_nodes:
        return None
    return {
        name: sorted(
            (
                gpu.index
                for kind, count in node.accelerators.items()
                for gpu in rooms[name].of_kind(kind)[: int(count)]
            ),
            key=int,
        )
        for name in sorted(best)
    }
