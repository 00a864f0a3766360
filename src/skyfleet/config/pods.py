"""Merges parts of a Kubernetes pod, in which a list's items have identities. Pure."""

from typing import Any

TASK_CONTAINER = "task"

# What identifies an item, by the name of its list.
_IDENTITIES = {
    **dict.fromkeys(["containers", "initContainers", "volumes", "env", "resourceClaims", "claims"], "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "hostAliases": "ip",
    "ports": "containerPort",
    "topologySpreadConstraints": "topologyKey",
}
_REPLACED = ("command", "args")
# An item of these holds one of several kinds of source, and two items merged would hold two.
_ITEMS_REPLACED = ("env", "volumes", "volumeMounts")


def merge_pods(earlier: Any, later: Any, key: str = "") -> Any:
    """Mappings merge, items with one identity merge, other items add up, and any other value replaces."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {name: merge_pods(earlier.get(name), value, name) for name, value in later.items()}
    if not (isinstance(earlier, list) and isinstance(later, list)) or key in _REPLACED:
        return later
    merged = list(earlier)
    for item in later:
        identities = [_identity(present, key) for present in merged]
        if _identity(item, key) in identities:
            at = identities.index(_identity(item, key))
            merged[at] = item if key in _ITEMS_REPLACED else merge_pods(merged[at], item)
        else:
            merged.append(item)
    return merged


def is_task_container(container: dict[str, Any]) -> bool:
    """SkyPilot's configs leave it unnamed, or call it `ray-node`."""
    return container.get("name") in (None, "ray-node", TASK_CONTAINER)


def _identity(item: Any, key: str) -> Any:
    if not isinstance(item, dict) or key not in _IDENTITIES:
        return item
    return (
        TASK_CONTAINER
        if key == "containers" and is_task_container(item)
        else item.get(_IDENTITIES[key], item)
    )
