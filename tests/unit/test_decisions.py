import math
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skyfleet.lifecycle.reaping import find_leftovers
from skyfleet.lifecycle.reports import HEAD_SILENT, AgentReport, Node, NodeState
from skyfleet.lifecycle.status import Activity, derive_status
from skyfleet.placement.choice import providers_to_ask, shortfalls
from skyfleet.placement.fit import NoOfferError
from skyfleet.providers.gpu_names import gpu_names
from skyfleet.schemas.offers import Offer
from skyfleet.task.resources import Resources
from skyfleet_agent.scheduling import WHOLE, Capacity, allocate

ATTEMPT = uuid.UUID(int=1)
HEALTHY = AgentReport()


def nodes(*states, attempt=ATTEMPT, by_itself=False):
    return [
        Node(id=f"n{index}", attempt_id=attempt, index=index, state=state, powered_itself_off=by_itself)
        for index, state in enumerate(states)
        if state
    ]


@pytest.mark.parametrize(
    ("seen", "agent", "status", "reason"),
    [
        (nodes("running", "running"), HEALTHY, "UP", None),
        (nodes("running", "running"), None, "INIT", "waiting for the agent on the head node"),
        (nodes("running", "running"), HEAD_SILENT, "INIT", "the agent on the head node is silent"),
        (
            nodes("running", "running"),
            AgentReport(silent_nodes=(1,)),
            "INIT",
            "the agent is silent on worker1",
        ),
        (nodes("running", None), HEALTHY, "INIT", "1 of 2 nodes gone (worker1)"),
        (nodes("stopped", "running"), HEALTHY, "INIT", "1 of 2 nodes stopped (head)"),
        (nodes("stopped", None), None, "INIT", "1 of 2 nodes gone (worker1); 1 of 2 nodes stopped (head)"),
        (nodes("stopped", "stopped"), HEALTHY, "STOPPED", "all nodes are stopped"),
        (nodes("stopped", "stopped", by_itself=True), None, "STOPPED", "it was idle, and stopped itself"),
        ([], HEALTHY, "TERMINATED", "the provider has none of its nodes"),
    ],
)
def test_status_follows_from_the_reports(seen, agent, status, reason):
    derived = derive_status(None, 2, seen, agent, autodown=False)
    assert (derived.status, derived.reason) == (status, reason)


def test_only_a_cluster_that_ended_itself_counts_as_autodown():
    assert (
        derive_status(None, 1, nodes("stopped", by_itself=True), None, autodown=True).end_cause == "autodown"
    )
    assert derive_status(None, 1, nodes("stopped"), None, autodown=True).end_cause is None
    assert derive_status(None, 1, [], None, autodown=True).end_cause == "vanished"


@given(
    activity=st.none() | st.sampled_from(Activity),
    states=st.lists(st.none() | st.sampled_from(NodeState), min_size=1, max_size=8),
    agent=st.sampled_from([None, HEALTHY, HEAD_SILENT, AgentReport(silent_nodes=(1,))]),
    autodown=st.booleans(),
)
def test_whatever_is_not_up_says_why_and_only_the_provider_ends_a_cluster(activity, states, agent, autodown):
    derived = derive_status(activity, len(states), nodes(*states), agent, autodown)
    assert (derived.status == "UP") == (activity is None and set(states) == {"running"} and agent == HEALTHY)
    assert (derived.status == "UP") == (derived.reason is None)
    decisive = states[:1] if autodown else states
    assert bool(derived.end_cause) == (activity is None and set(decisive) <= {None, NodeState.ENDED})


def test_the_reaper_takes_finished_attempts_and_spares_open_and_unknown_ones():
    finished, open_, unknown = (uuid.UUID(int=n) for n in range(3))
    listed = [node for attempt in (finished, open_, unknown) for node in nodes("running", attempt=attempt)]
    leftovers = find_leftovers(listed, {finished: True, open_: False})
    assert leftovers.finished_attempts == {finished}
    assert [node.attempt_id for node in leftovers.orphans] == [unknown]


def test_local_is_asked_only_when_named_or_alone():
    assert providers_to_ask(None, ["local"]) == ["local"]
    assert providers_to_ask(None, ["local", "kubernetes", "aws"]) == ["aws", "kubernetes"]
    assert providers_to_ask("local", ["local", "aws"]) == ["local"]
    with pytest.raises(NoOfferError, match="gcp is not enabled"):
        providers_to_ask("gcp", ["local"])


def test_a_cluster_takes_any_task_that_asks_for_no_more():
    offer = Offer(cloud="aws", region="us-east-1", cpus=8, memory=32, accelerators={"T4": 1})
    assert shortfalls(Resources(infra="*/us-east-1", cpus=2, memory="4x", accelerators="t4:0.5"), offer) == []
    greedy = Resources(infra="aws/eu-west-1", cpus="9+", memory="5x", accelerators="T4:2", use_spot=True)
    assert shortfalls(greedy, offer) == [
        "infra aws/eu-west-1",
        "spot machines",
        "9+ CPUs",
        "5x GB of memory",
        "T4:2",
    ]


def test_ten_tenths_share_one_gpu_and_leave_the_other_whole():
    node, held = [Capacity(0, cpus=64, gpus=2)], []
    for _ in range(10):
        held += allocate(node, held, 1, 0.1)
    assert {slot.gpu_slots for slot in held} == {(0,)}
    assert allocate(node, held, 1, 1)[0].gpu_slots == (1,)
    assert allocate(node, held, 1, 2) is None


@given(
    sizes=st.lists(st.tuples(st.sampled_from([0.25, 1, 4]), st.integers(0, 4)), min_size=1, max_size=4),
    jobs=st.lists(st.tuples(st.integers(1, 3), st.sampled_from([0, 0.25, 0.5, 0.7, 1, 1.5, 2])), max_size=20),
)
def test_a_gang_gets_all_or_nothing_and_no_device_is_oversold(sizes, jobs):
    cluster, held = [Capacity(n, *size) for n, size in enumerate(sizes)], []
    for count, gpus in jobs:
        slots = allocate(cluster, held, count, gpus)
        if not held:
            assert (slots is not None) == (sum(node.gpus >= gpus for node in cluster) >= count)
        if slots:
            assert len({slot.node for slot in slots}) == len(slots) == count
            assert {len(slot.gpu_slots) for slot in slots} == {math.ceil(gpus)}
            held += slots
    for node in cluster:
        here = [slot for slot in held if slot.node == node.node]
        assert len(here) <= max(1, node.cpus * 2)
        assert all(
            sum(s.gpu_share for s in here if device in s.gpu_slots) <= WHOLE for device in range(node.gpus)
        )


@pytest.mark.parametrize(
    ("product", "mebibytes", "names"),
    [
        ("NVIDIA H100 80GB HBM3", 81559, ("H100",)),
        ("NVIDIA A100-SXM4-80GB", 81920, ("A100-80GB", "A100")),
        ("NVIDIA A100-PCIE-40GB", 40960, ("A100",)),
        ("Tesla V100-SXM2-32GB", 32768, ("V100-32GB", "V100")),
        ("NVIDIA A10G", 23028, ("A10G",)),
        ("NVIDIA L40S", 46068, ("L40S",)),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 16376, ("RTX4090",)),
        ("NVIDIA RTX A6000", 49140, ("RTXA6000", "A6000")),
    ],
)
def test_a_gpu_goes_by_its_catalog_name(product, mebibytes, names):
    assert gpu_names(product, mebibytes) == names
