"""Old and other spellings of a task's keys, rewritten in place. Each yields what to tell the author."""

from collections.abc import Iterator
from typing import Any

from skyfleet.task.alternatives import LISTS
from skyfleet.task.problems import KeyedError, KeyPath

Notice = tuple[KeyPath, str]

# SkyPilot writes these into the files that it dumps.
INTERNAL_KEYS = ("volume_mounts", "file_mounts_mapping", "_metadata", "_user_specified_yaml")


def modernise(task: dict[str, Any]) -> Iterator[Notice]:
    for key in INTERNAL_KEYS:
        if task.pop(key, None) and key == "volume_mounts":
            yield (key,), "is SkyPilot's own record and is ignored; name the volumes under volumes"
    yield from _experimental(task)
    yield from _probe_period(task)
    _secret_references(task)
    for at, section in resource_sections(task):
        if "spot_recovery" in section:
            section.setdefault("job_recovery", section.pop("spot_recovery"))
            yield (*at, "spot_recovery"), "is an old spelling; write job_recovery"
        if section.pop("ephemeral_storage", None) is not None:
            yield (*at, "ephemeral_storage"), "is ignored; use disk_size"
        if isinstance(section.get("autostop"), dict):
            yield from _autostop_hook(task, section["autostop"], (*at, "autostop"))


def resource_sections(task: dict[str, Any]) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    """The outer one first, then each alternative."""
    outer = task.get("resources")
    if isinstance(outer, dict):
        yield ("resources",), outer
        for key in LISTS:
            entries = enumerate(outer[key]) if isinstance(outer.get(key), list) else ()
            yield from (
                (("resources", key, index), entry) for index, entry in entries if isinstance(entry, dict)
            )


def _experimental(task: dict[str, Any]) -> Iterator[Notice]:
    section = task.get("experimental")
    if "experimental" in task and (
        section is None or (isinstance(section, dict) and section.keys() <= {"config_overrides"})
    ):
        del task["experimental"]
        if overrides := (section or {}).get("config_overrides"):
            if task.get("config"):
                raise KeyedError(
                    ("experimental",), "is an old spelling of config, which is set too; move it there"
                )
            task["config"] = overrides
        yield ("experimental",), "is an old spelling; write its config_overrides as config"


def _probe_period(task: dict[str, Any]) -> Iterator[Notice]:
    """The probe's other timers have Kubernetes' names, so people write this one that way too."""
    probe = task["service"].get("readiness_probe") if isinstance(task.get("service"), dict) else None
    if isinstance(probe, dict) and "period_seconds" in probe:
        probe.setdefault("endpoint_probe_interval_seconds", probe.pop("period_seconds"))
        key = ("service", "readiness_probe", "period_seconds")
        yield key, "is Kubernetes' spelling; write endpoint_probe_interval_seconds"


def _secret_references(task: dict[str, Any]) -> None:
    secrets = task.get("secrets")
    if isinstance(secrets, list):
        if not all(isinstance(item, str) and item.startswith("secrets:") for item in secrets):
            raise KeyedError(("secrets",), "must be a mapping of NAME: value, or a list of secrets:NAME")
        references, task["secrets"] = secrets, {}
    elif isinstance(secrets, dict):
        scopes = ("secrets:", "personal.", "workspace.", "global.")
        references = [name for name, value in secrets.items() if value is None and name.startswith(scopes)]
        task["secrets"] = {name: value for name, value in secrets.items() if name not in references}
    else:
        return
    if references and isinstance(stored := task.get("managed_secrets") or [], list):
        task["managed_secrets"] = stored + [name.removeprefix("secrets:") for name in references]


def _autostop_hook(task: dict[str, Any], autostop: dict[str, Any], at: KeyPath) -> Iterator[Notice]:
    run, timeout = autostop.pop("hook", None), autostop.pop("hook_timeout", None)
    config = task["config"] = task.get("config") or ({} if run else None)
    if run and isinstance(config, dict) and isinstance(hooks := config.get("hooks") or [], list):
        hook = {
            "run": run,
            "events": ["down" if str(autostop.get("down")).lower() in ("true", "yes", "on", "1") else "stop"],
            "timeout": timeout,
        }
        config["hooks"] = hooks if hook in hooks else [*hooks, hook]
        yield (*at, "hook"), "is an old spelling; write it under config.hooks"
