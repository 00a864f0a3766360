"""The variables and names that SkyPilot's scripts expect of a run."""

import json
import math
from collections.abc import Sequence

from skyfleet_proto.agent_pb2 import JobSpec, Member, Run
from skyfleet_proto.conventions import PORT_VARIABLE


def node_name(node: int) -> str:
    return f"worker{node}" if node else "head"


def variables(spec: JobSpec, gang: Sequence[Run], rank: int, members: Sequence[Member]) -> dict[str, str]:
    run = gang[rank]
    ips = "\n".join(members[other.node].ip for other in gang)
    gpus = str(math.ceil(spec.gpus_per_node))
    cluster = spec.cluster
    cluster_info = {
        "cluster_name": cluster.name,
        "cloud": cluster.cloud,
        "region": cluster.region or None,
        "zone": cluster.zone or None,
    }
    defaults = {"PYTHONUNBUFFERED": "1", "SKYPILOT_TASK_ID": spec.task_id}
    ours = {
        "SKYPILOT_NUM_NODES": str(spec.num_nodes),
        "SKYPILOT_CLUSTER_INFO": json.dumps(cluster_info),
        "SKYPILOT_USER": spec.user,
    }
    if spec.HasField("port"):
        ours[PORT_VARIABLE] = str(spec.port.wanted if spec.port.network_helper else spec.port.given)
    if run.is_setup:
        ours |= {
            "SKYPILOT_SETUP_NODE_RANK": str(rank),
            "SKYPILOT_SETUP_NODE_IPS": ips,
            "SKYPILOT_SETUP_NUM_GPUS_PER_NODE": gpus,
        }
    else:
        defaults["CUDA_VISIBLE_DEVICES"] = ",".join(members[run.node].gpus[slot] for slot in run.gpu_slots)
        ours |= {
            "SKYPILOT_NODE_RANK": str(rank),
            "SKYPILOT_NODE_IPS": ips,
            "SKYPILOT_NUM_GPUS_PER_NODE": gpus,
            "SKYPILOT_INTERNAL_JOB_ID": str(spec.id),
        }
    return {**defaults, **spec.envs, **spec.secrets, **ours}


def log_label(spec: JobSpec, run: Run, members: Sequence[Member]) -> str:
    address = f", ip={members[run.node].ip}" if run.node else ""
    if run.is_setup:
        return f"setup pid={run.pid}{address}"
    if len(members) == 1:
        return f"{spec.name or 'task'}, pid={run.pid}"
    rank = run.stream.partition("-")[0]
    return f"{node_name(run.node)}, rank={rank}, pid={run.pid}{address}"
