"""`$NAME` and `${NAME}`, replaced in the sections where SkyPilot replaces them."""

import re
from collections.abc import Collection
from typing import Any

from skyfleet.task.problems import KeyedError

SECTIONS = ("file_mounts", "service", "workdir", "volumes")
# A short file could otherwise repeat a long value into gigabytes.
MAX_CHARACTERS = 4 * 2**20

_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")


def mentions(text: object, names: Collection[str]) -> bool:
    return isinstance(text, str) and any(
        (braced or bare) in names for braced, bare in _VARIABLE.findall(text)
    )


def substitute(task: dict[str, Any]) -> None:
    """In keys and values, after parsing, so that no value can break the file. Unknown names stay."""
    given: dict[str, Any] = {key: task[key] for key in ("envs", "secrets") if isinstance(task.get(key), dict)}
    envs, secrets = given.get("envs", {}), given.get("secrets", {})
    values = {name: str(value) for name, value in (envs | secrets).items() if value is not None}
    written = 0

    def value_of(match: re.Match[str]) -> str:
        nonlocal written
        value = values.get(match[1] or match[2], match[0])
        if (written := written + len(value)) > MAX_CHARACTERS:
            raise KeyedError(
                (section,), f"grows past the limit of {MAX_CHARACTERS:,} characters with its variables"
            )
        return value

    def expand(value: Any) -> Any:
        if isinstance(value, dict):
            expanded = {expand(key): expand(item) for key, item in value.items()}
            if len(expanded) < len(value):
                raise KeyedError((section,), "has two keys that are the same once variables are filled in")
            return expanded
        if isinstance(value, list):
            return [expand(item) for item in value]
        return _VARIABLE.sub(value_of, value) if isinstance(value, str) else value

    for section in SECTIONS:
        if section in task:
            for path in (
                task[section]
                if section in ("file_mounts", "volumes") and isinstance(task[section], dict)
                else ()
            ):
                if mentions(path, secrets):
                    raise KeyedError(
                        (section, path), "is a path, which is stored and shown, so it cannot hold a secret"
                    )
            task[section] = expand(task[section])
