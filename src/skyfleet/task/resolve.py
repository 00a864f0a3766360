"""Turns a document and the command line's overrides into one checked task."""

import copy
import difflib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from skyfleet.task import unsupported
from skyfleet.task.document import Document, read_documents
from skyfleet.task.model import WORKDIR, Autostop, Resources, Task
from skyfleet.task.problems import KeyPath, Problem, TaskError

_SECTIONS: dict[KeyPath, type[Task | Resources | Autostop]] = {
    (): Task,
    ("resources",): Resources,
    ("resources", "autostop"): Autostop,
}
_PLAIN_WORDS = {
    "string_type": "must be text; for several lines, start a block with |",
    "dict_type": "must be a mapping, with one 'key: value' to a line",
    "model_type": "must be a mapping, with one 'key: value' to a line",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "int_from_float": "must be a whole number",
}


@dataclass(frozen=True)
class Override:
    """A value that beats the file's. None clears the key."""

    key: tuple[str, ...]
    value: Any
    source: str


@dataclass(frozen=True)
class Resolved:
    task: Task
    warnings: list[Problem]


def read_task(path: Path) -> Document:
    documents = read_documents(path)
    if len(documents) != 1:
        several = "has several documents; a cluster runs one task, so keep one"
        raise TaskError(
            [Problem(str(path), (), several if documents else "is empty; a task needs a key such as run")]
        )
    return documents[0]


def resolve(document: Document, overrides: Sequence[Override] = (), *, use_mounts: bool = True) -> Resolved:
    """Local paths are relative to the current folder, not the file's, and must exist."""
    if not isinstance(document.data, dict):
        raise TaskError(
            [Problem(f"{document.name}:1", (), "a task is a mapping of keys, such as 'run: echo hi'")]
        )
    places: dict[KeyPath, str] = {override.key: override.source for override in overrides}

    def problem(key: KeyPath, message: str) -> Problem:
        return Problem(places.get(key) or document.place_of(key), key, message)

    data = copy.deepcopy(document.data)
    problems = [problem(*found) for found in _respell(data)]
    for override in overrides:
        _apply(data, override)
    _drop_nulls(data)
    _substitute(data)
    warnings = [problem(*found) for found in unsupported.remove_ignored(data)]
    if not use_mounts and data.pop("file_mounts", None):
        warnings.append(problem(("file_mounts",), "is ignored by exec; use launch to copy the files again"))
    problems += [problem(*found) for found in unsupported.remove_refused(data)]
    problems += [problem(*found) for found in _check_local_paths(data)]
    try:
        task = Task.model_validate(data)
    except ValidationError as error:
        raise TaskError(problems + [_explain(details, problem) for details in error.errors()]) from None
    if task.workdir and WORKDIR in task.file_mounts:
        problems.append(problem(("file_mounts", WORKDIR), "is where workdir goes; keep one of the two"))
    if problems:
        raise TaskError(problems)
    return Resolved(task, warnings)


def _respell(data: dict[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    resources = data.get("resources")
    if not isinstance(resources, dict):
        return
    place = [resources.pop(key, None) for key in ("cloud", "region", "zone")]
    spellings = {
        "accelerators": ("gpus", resources.pop("gpus", None)),
        "infra": (
            "cloud, region and zone",
            "/".join(str(part or "*") for part in place) if any(place) else None,
        ),
    }
    for key, (other, value) in spellings.items():
        if value is not None and resources.get(key) is not None:
            yield ("resources", key), f"says the same as {other}; keep one"
        elif value is not None:
            resources[key] = value


def _apply(data: dict[str, Any], override: Override) -> None:
    *parents, name = override.key
    for parent in parents:
        if data.get(parent) is None:
            data[parent] = {}
        data = data[parent]
        if not isinstance(data, dict):
            return  # the file's mistake, which validation reports
    data[name] = override.value


def _drop_nulls(data: dict[str, Any], path: KeyPath = ()) -> None:
    for key, value in list(data.items()):
        if value is None:
            del data[key]
        elif isinstance(value, dict) and (*path, key) in _SECTIONS:
            _drop_nulls(value, (*path, key))


def _substitute(data: dict[str, Any]) -> None:
    # Not secrets: a mount's path is stored and shown.
    envs = data["envs"] if isinstance(data.get("envs"), dict) else {}

    def value_of(match: re.Match[str]) -> str:
        value = envs.get(match[1] or match[2])
        return match[0] if value is None else str(value)

    def expand(text: Any) -> Any:
        return re.sub(r"\$(?:\{(\w+)\}|(\w+))", value_of, text) if isinstance(text, str) else text

    if "workdir" in data:
        data["workdir"] = expand(data["workdir"])
    if isinstance(data.get("file_mounts"), dict):
        data["file_mounts"] = {expand(path): expand(source) for path, source in data["file_mounts"].items()}


def _check_local_paths(data: dict[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    sources: dict[KeyPath, Any] = {("workdir",): data.get("workdir")}
    if isinstance(data.get("file_mounts"), dict):
        sources |= {("file_mounts", path): source for path, source in data["file_mounts"].items()}
    for key, source in sources.items():
        if not isinstance(source, str):
            continue
        try:
            path = Path(source).expanduser()
            found = bool(source) and (path.is_dir() or (path.is_file() and key != ("workdir",)))
        except (OSError, RuntimeError):
            found = False
        if not found:
            kind = "folder" if key == ("workdir",) else "file or folder"
            yield key, f"there is no {kind} {source!r}; relative paths start from {Path.cwd()}"


def _explain(details: ErrorDetails, problem: Callable[[KeyPath, str], Problem]) -> Problem:
    key = tuple(part for part in details["loc"] if part != "[key]")
    if details["type"] == "extra_forbidden":
        return problem(key, f"unknown key; {_suggest(key)}")
    if details["input"] is None and len(key) == 2 and key[0] in ("envs", "secrets"):
        return problem(key, f"has no value; pass --{str(key[0]).removesuffix('s')} {key[1]}=VALUE")
    message = details["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    return problem(key, _PLAIN_WORDS.get(details["type"], message))


def _suggest(key: KeyPath) -> str:
    name, siblings = str(key[-1]), list(_SECTIONS[key[:-1]].model_fields)
    for section, model in _SECTIONS.items():
        if name in model.model_fields:
            return f"it belongs under {section[-1]}" if section else "it belongs at the top level, unindented"
    if close := difflib.get_close_matches(name.lower(), siblings, n=1):
        return f"did you mean {close[0]}?"
    return f"the keys here are {', '.join(siblings)}"
