"""Labels the nodes whose GPUs nothing names, by running `nvidia-smi` in a pod on each."""

import hashlib
import re
from collections.abc import Callable

from skyfleet.config.pods import TASK_CONTAINER
from skyfleet.lifecycle.reports import as_text
from skyfleet.providers.errors import DeniedError
from skyfleet.providers.gpu_names import gpu_names
from skyfleet.providers.kubernetes import accelerators, inventory, pod_status
from skyfleet.providers.kubernetes.api import Object
from skyfleet.providers.kubernetes.naming import Namespace
from skyfleet.providers.kubernetes.pods import nvidia_runtime

PROBE = "skyfleet/gpu-probe"
# GKE mounts the driver's tools in /usr/local/nvidia.
_SCRIPT = """
export PATH="$PATH:/usr/local/nvidia/bin" LD_LIBRARY_PATH=/usr/local/nvidia/lib64
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader,nounits >/dev/termination-log 2>&1
"""


def label_gpus(namespace: Namespace, image: str, say: Callable[[str], None]) -> list[str]:
    """Returns the nodes that have not answered yet."""
    unlabelled = [
        machine.name
        for machine in inventory.machines(namespace.api)
        if machine.shape.kind == accelerators.Kind(accelerators.NVIDIA, ()) and not machine.problem
    ]
    probes = {pod["metadata"]["name"]: pod for pod in _probes(namespace)}
    runtime_class = nvidia_runtime(namespace) if unlabelled else None
    unfinished = []
    for node in unlabelled:
        name = (
            f"skyfleet-probe-{hashlib.sha256(f'{namespace.deployment_id}{node}'.encode()).hexdigest()[:16]}"
        )
        if name not in probes:
            namespace.api.create(namespace.path("pods"), _probe(namespace, name, node, image, runtime_class))
        if gpu := _answer(node, probes.get(name, {})):
            label = {accelerators.OWN_LABEL: gpu.lower()}
            namespace.api.call("PATCH", f"/api/v1/nodes/{node}", {"metadata": {"labels": label}})
            say(f"Node {node} has {gpu}, and is now labelled so.")
        else:
            unfinished.append(node)
    return unfinished


def remove_probes(namespace: Namespace) -> None:
    for pod in _probes(namespace):
        namespace.api.delete(namespace.path("pods", pod["metadata"]["name"]))


def _probes(namespace: Namespace) -> list[Object]:
    return list(
        namespace.api.items(namespace.path("pods"), labelSelector=f"{PROBE}={namespace.deployment_id}")
    )


def _answer(node: str, probe: Object) -> str | None:
    if pod_status.is_stuck(probe, patient=True):
        raise DeniedError(f"Node {node} {pod_status.awaited(probe)}. Set kubernetes.default_images.probe.")
    if not (ended := pod_status.container_state(probe).get("terminated")):
        return None
    said = ended.get("message", "")
    if ended["exitCode"] or not (found := re.match(r"(.+), (\S+)$", said, re.MULTILINE)):
        raise DeniedError(f"nvidia-smi failed on node {node}: {as_text(said)}")
    return re.sub(r"[^\w.-]", "", gpu_names(found[1], int(found[2]) if found[2].isdigit() else 0)[0])


def _probe(namespace: Namespace, name: str, node: str, image: str, runtime_class: str | None) -> Object:
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    container = {
        "name": TASK_CONTAINER,
        "image": image,
        "command": ["sh", "-c", _SCRIPT],
        "resources": {"limits": {accelerators.NVIDIA: "1"}},
    }
    return {
        "metadata": {"name": name, "labels": {PROBE: str(namespace.deployment_id)}},
        "spec": {
            "containers": [container],
            "restartPolicy": "Never",
            "runtimeClassName": runtime_class,
            "automountServiceAccountToken": False,
            "tolerations": [{"operator": "Exists"}],
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}
                }
            },
        },
    }
