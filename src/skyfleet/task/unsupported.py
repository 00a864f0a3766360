"""SkyPilot's settings that Skyfleet cannot honour. Each is refused by name or warned about."""

from collections.abc import Iterator
from typing import Any

from skyfleet.task.problems import KeyPath

_REFUSED = {
    (): "volumes service pool config event_callback managed_secrets",
    (
        "resources",
    ): "instance_type use_spot image_id ports accelerator_args any_of ordered volumes local_disk",
    ("resources", "autostop"): "hook hook_timeout",
}
_IGNORED = {
    (): "inputs outputs api_server_access",
    ("resources",): "disk_size disk_tier network_tier labels max_hourly_cost job_recovery priority "
    "priority_class ephemeral_storage",
}


def remove_refused(data: dict[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    for key, value in _remove(data, _REFUSED):
        if value:
            yield key, "is not supported yet; remove it to run this task"
    if isinstance(data.get("workdir"), dict):
        del data["workdir"]
        yield ("workdir",), "a git workdir is not supported yet; clone it and name the folder"
    if isinstance(data.get("secrets"), list):
        del data["secrets"]
        yield ("secrets",), "stored secrets are not supported yet; write NAME: null and pass --secret NAME"
    mounts = data.get("file_mounts")
    for path, source in list(mounts.items()) if isinstance(mounts, dict) else ():
        if isinstance(source, dict) or "://" in str(source):
            del data["file_mounts"][path]
            yield ("file_mounts", path), "buckets are not supported yet; name a local file or folder"


def remove_ignored(data: dict[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    for key, _ in _remove(data, _IGNORED):
        yield key, "has no effect yet and is ignored"


def _remove(data: Any, table: dict[tuple[str, ...], str]) -> Iterator[tuple[KeyPath, Any]]:
    for parents, names in table.items():
        section = data
        for parent in parents:
            section = section.get(parent) if isinstance(section, dict) else None
        if isinstance(section, dict):
            yield from (((*parents, name), section.pop(name)) for name in names.split() if name in section)
