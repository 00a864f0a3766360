"""The one way from a document and its overrides to a task, whether YAML, flags or the SDK made them."""

import copy
import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from skyfleet.task import alternatives, infra, spellings
from skyfleet.task.document import Document
from skyfleet.task.explain import explain
from skyfleet.task.model import Task
from skyfleet.task.problems import KeyedError, KeyPath, Problem, TaskError
from skyfleet.task.storage import Storage
from skyfleet.task.substitution import SECTIONS, mentions, substitute

# Mappings whose keys and nulls are the author's own.
_FREE_FORM = (
    "envs",
    "secrets",
    "managed_secrets",
    "accelerators",
    "gpus",
    "post_data",
    "pod_config",
    "any_of",
    "ordered",
)
_WRITTEN_AS = {"cloud": "infra", "region": "infra", "zone": "infra", "accelerators": "gpus"}


@dataclass(frozen=True)
class Override:
    """A value that beats the file's, in every alternative too. None clears the key."""

    key: tuple[str, ...]
    value: Any
    source: str


@dataclass
class Places:
    """Finds where a key of the resolved task was written."""

    document: Document
    flags: dict[KeyPath, str] = field(default_factory=dict)

    def problem(self, key: KeyPath, message: str) -> Problem:
        in_list = key[:1] == ("resources",) and len(key) > 3 and key[1] in alternatives.LISTS
        outer = ("resources", *key[3:]) if in_list else key
        for length in range(len(outer), 0, -1):
            if outer[:length] in self.flags:
                return Problem(self.flags[outer[:length]], outer, message)
        for candidate in [key[:4], outer[:2]] if key[:1] == ("resources",) else ():
            respelled = (*candidate[:-1], _WRITTEN_AS.get(str(candidate[-1]), ""))
            if candidate in self.document.lines:
                return self.document.problem(key if candidate == key[:4] else outer, message)
            if respelled in self.document.lines:
                return self.document.problem(respelled, message)
        return self.document.problem(outer, message)


@dataclass(frozen=True)
class Resolved:
    task: Task
    warnings: list[Problem]
    places: Places

    def problem(self, key: KeyPath, message: str) -> Problem:
        return self.places.problem(key, message)


def resolve(document: Document, overrides: Sequence[Override] = ()) -> Resolved:
    """Judges the text alone: a value left for the command line, or a missing path, is for `launchable`."""
    if not isinstance(document.data, dict):
        raise TaskError([document.problem((), "a task is a mapping of keys, such as 'run: echo hi'")])
    places = Places(document)
    data = copy.deepcopy(document.data)
    try:
        notices = list(spellings.modernise(data))
        for at, section in spellings.resource_sections(data):
            respelled = alternatives.respell(section, at)
            section.clear()
            section.update(respelled)
        for override in overrides:
            _apply(data, override, places)
        _drop_nulls(data)
        notices += _secrets_beat_envs(data)
        substitute(data)
    except KeyedError as error:
        raise TaskError([places.problem(error.key, error.message)]) from None
    task = _validate(data, places)
    unquoted = "YAML does not read this as it is written; quote it to keep it so"
    notices += [(key, unquoted) for key in document.altered if key not in places.flags]
    return Resolved(task, [places.problem(*notice) for notice in (*notices, *_doubts(task))], places)


def _apply(data: dict[str, Any], override: Override, places: Places) -> None:
    section, *inner = override.key
    if section != "resources" or not inner:
        _set(data, override.key, override.value)
        places.flags[override.key] = override.source
        return
    if len(inner) > 1:
        changes = {tuple(inner): override.value}
    elif inner == ["infra"] and override.value is None:
        changes = dict.fromkeys([("cloud",), ("region",), ("zone",)])
    else:
        try:
            changes = {
                (key,): value for key, value in alternatives.respell({inner[0]: override.value}).items()
            }
        except KeyedError as error:
            raise TaskError([Problem(override.source, override.key, error.message)]) from None
    if data.get("resources") is None:
        data["resources"] = {}
    for key, value in changes.items():
        places.flags["resources", *key] = override.source
        for at, candidate in spellings.resource_sections(data):
            if at == ("resources",) or (len(key) > 1 and key[0] in candidate):
                _set(candidate, key, value)
            else:
                candidate.pop(key[0], None)


def _set(data: dict[str, Any], key: Sequence[str], value: Any) -> None:
    for parent in key[:-1]:
        if not data.get(parent) or (parent == "workdir" and isinstance(data[parent], str)):
            data[parent] = {}
        data = data[parent]
        if not isinstance(data, dict):
            return  # the file's mistake, which validation reports
    data[key[-1]] = value


def _drop_nulls(value: Any) -> None:
    """A key set to null counts as absent."""
    if isinstance(value, list):
        for item in value:
            _drop_nulls(item)
    for key, item in list(value.items()) if isinstance(value, dict) else ():
        if item is None:
            del value[key]
        elif key in ("any_of", "ordered") and isinstance(item, list):
            # An entry's own nulls clear the outer value, and are dropped once they have.
            _drop_nulls(
                [
                    inner
                    for entry in item
                    if isinstance(entry, dict)
                    for k, inner in entry.items()
                    if k not in _FREE_FORM
                ]
            )
        elif key not in _FREE_FORM:
            _drop_nulls(item)


def _secrets_beat_envs(data: dict[str, Any]) -> Iterator[spellings.Notice]:
    """`envs: {TOKEN: ""}` with `--secret TOKEN` is a common way to declare one."""
    envs, secrets = data.get("envs"), data.get("secrets")
    for name in (
        sorted(envs.keys() & secrets.keys()) if isinstance(envs, dict) and isinstance(secrets, dict) else ()
    ):
        if data["envs"][name] is None and data["secrets"][name] is None:
            continue  # either flag will do
        value = data["envs"].pop(name)
        if data["secrets"][name] is None:
            data["secrets"][name] = value
        elif value not in (None, ""):
            yield ("envs", name), "is in secrets too, and that value is used"


def _validate(data: dict[str, Any], places: Places) -> Task:
    sections = [data[key] for key in ("envs", "secrets") if isinstance(data.get(key), dict)]
    awaited = {name for section in sections for name, value in section.items() if value is None}
    try:
        return Task.model_validate(data)
    except ValidationError as error:
        details = error.errors()
    # A value that waits for a variable cannot be judged yet, so its section is judged at launch.
    deferred = {
        item["loc"][0]
        for item in details
        if item["loc"] and item["loc"][0] in SECTIONS and mentions(item["input"], awaited)
    }
    wrong = [
        item
        for item in details
        if not (item["loc"] and item["loc"][0] in deferred and mentions(item["input"], awaited))
    ]
    if not wrong:
        return _validate({key: value for key, value in data.items() if key not in deferred}, places)
    problems = [places.problem(*explain(Task, item)) for item in wrong]
    # A union gives an error for each of its forms, and a default one for each alternative that takes it.
    by_key = {(problem.place, problem.key): problem for problem in reversed(problems)}
    inner = {key[:length] for _, key in by_key for length in range(1, len(key))}
    raise TaskError([problem for problem in reversed(by_key.values()) if problem.key not in inner])


def _doubts(task: Task) -> Iterator[spellings.Notice]:
    for cloud in dict.fromkeys(candidate.cloud for candidate in task.resources.candidates):
        if cloud and cloud not in infra.CLOUDS:
            close = difflib.get_close_matches(cloud, infra.CLOUDS, n=1)
            yield (
                ("resources", "cloud"),
                f"{cloud} is not a provider that Skyfleet knows"
                + "".join(f"; did you mean {name}?" for name in close),
            )
    if any("$" in name for candidate in task.resources.candidates for name in candidate.accelerators or ()):
        yield ("resources", "accelerators"), "variables are not filled in here; pass --gpus"
    for path, source in task.file_mounts.items():
        if isinstance(source, Storage) and source.lacks_name:
            yield ("file_mounts", path), "needs a bucket's name before it can be launched"
    if (task.service or task.pool) and task.resources.candidates[0].job_recovery:
        yield ("resources", "job_recovery"), "is for managed jobs; a service or a pool will refuse it"
