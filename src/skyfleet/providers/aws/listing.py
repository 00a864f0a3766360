"""Listing instances, and what each state means for a node."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from uuid import UUID

from skyfleet.lifecycle.reports import Node, NodeState, as_text
from skyfleet.providers.aws.launches import Launch
from skyfleet.providers.aws.region import ATTEMPT, Region, attempt_of
from skyfleet.providers.aws.sessions import Object

# Below the ports of outgoing connections: a probe given this one would connect to itself, and hold it.
AGENT_PORT = 22590
# How long AWS says that a new instance can take to be listed.
UNLISTED_SECONDS = 300
# For this long after a start, a listing may still have the earlier state.
STALE_SECONDS = 10
# EC2 allows an account 20 listings a second in a region, and its other tools need some.
SPACING_SECONDS = 0.2
ENDED = ("shutting-down", "terminated")
_SELF_INFLICTED = "Client.InstanceInitiatedShutdown"

ByAttempt = defaultdict[UUID, list[Object]]


class _Batcher:
    """Threads that ask about their attempts at about the same time share one call, begun after each asked."""

    def __init__(self) -> None:
        self._joining, self._calling = threading.Lock(), threading.Lock()
        self._next: tuple[set[UUID], Future[ByAttempt]] = (set(), Future())
        self._last_at = 0.0

    def instances(self, region: Region, attempt_id: UUID) -> list[Object]:
        with self._joining:
            wanted, answer = self._next
            wanted.add(attempt_id)
        with self._calling:
            if not answer.done():
                time.sleep(max(0, self._last_at + SPACING_SECONDS - time.monotonic()))
                with self._joining:
                    self._next, self._last_at = (set(), Future()), time.monotonic()
                try:
                    answer.set_result(by_attempt(region, *wanted))
                except Exception as error:
                    answer.set_exception(error)
        return answer.result()[attempt_id]


_batchers: dict[Region, _Batcher] = {}


def instances_of(region: Region, attempt_id: UUID) -> list[Object]:
    return _batchers.setdefault(region, _Batcher()).instances(region, attempt_id)


def by_attempt(region: Region, *attempt_ids: UUID) -> ByAttempt:
    found: ByAttempt = defaultdict(list)
    for instance in instances(region, region.ours(ATTEMPT, *attempt_ids)):
        if attempt_id := attempt_of(instance):
            found[attempt_id].append(instance)
    return found


def instances(region: Region, filters: list[Object]) -> Iterator[Object]:
    for reservation in region.items("describe_instances", "Reservations", Filters=filters, MaxResults=1000):
        yield from reservation["Instances"]


def is_ended(instance: Object) -> bool:
    return instance["State"]["Name"] in ENDED


def nodes_of(attempt_id: UUID, listed: Sequence[Object], launch: Launch | None, now: float) -> list[Node]:
    """Pure."""
    is_wanted = launch is not None and not launch.is_ending
    nodes = [_node(attempt_id, each, launch, now) for each in listed if is_wanted or not is_ended(each)]
    if launch and now < launch.asked_at + UNLISTED_SECONDS:
        seen = {each["InstanceId"] for each in listed}
        nodes += [
            Node(id=unlisted, attempt_id=attempt_id, index=index, state=NodeState.BOOTING)
            for index, unlisted in enumerate(launch.instance_ids)
            if unlisted not in seen
        ]
    elif is_wanted and launch and not listed and _may_have_ended_itself(launch, now):
        gone = {"state": NodeState.ENDED, "powered_itself_off": True, "attempt_id": attempt_id}
        nodes = [
            Node.model_validate({"id": one, "index": n, **gone}) for n, one in enumerate(launch.instance_ids)
        ]
    return sorted(nodes, key=lambda node: node.index)


def _may_have_ended_itself(launch: Launch, now: float) -> bool:
    """EC2 forgets why an instance ended within the hour. A job that has finished must not be run again."""
    was_away = now > max(launch.asked_at, launch.seen_at) + launch.grace_seconds
    return launch.is_ready and launch.ends_at_power_off and was_away


def _node(attempt_id: UUID, instance: Object, launch: Launch | None, now: float) -> Node:
    name, reason = instance["State"]["Name"], instance.get("StateReason", {})
    is_ready = launch is None or launch.is_ready
    if name == "stopped" and launch and now < launch.started_at + STALE_SECONDS:
        name = "pending"
    # One that is stopping can be neither used nor started yet.
    state = {"stopped": NodeState.STOPPED, **dict.fromkeys(ENDED, NodeState.ENDED)}.get(
        name, NodeState.BOOTING
    )
    state = NodeState.RUNNING if name == "running" and is_ready else state
    detail = launch.progress if launch and not is_ready else "it is stopping" * (name == "stopping")
    if state is NodeState.ENDED and reason.get("Code") != _SELF_INFLICTED:
        is_reclaimed = reason.get("Code") == "Server.SpotInstanceTermination"
        detail = (
            "AWS took the spot machine back" if is_reclaimed else reason.get("Message", "it was terminated")
        )
    return Node(
        id=instance["InstanceId"],
        attempt_id=attempt_id,
        index=instance["AmiLaunchIndex"],
        state=state,
        ip=instance.get("PrivateIpAddress", ""),
        public_ip=instance.get("PublicIpAddress", ""),
        agent_port=AGENT_PORT,
        gpus=tuple(map(str, range(launch.gpus if launch else 0))),
        powered_itself_off=state.is_off and reason.get("Code") == _SELF_INFLICTED,
        detail=as_text(detail),
    )
