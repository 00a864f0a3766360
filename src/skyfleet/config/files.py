"""Reads config files and `--config` values."""

import functools
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skyfleet.config import keys
from skyfleet.config.layers import merge
from skyfleet.errors import InvalidError
from skyfleet.task.document import Document, parse_documents, read_documents
from skyfleet.task.problems import KeyedError, Problem, TaskError


@dataclass(frozen=True)
class Loaded:
    values: keys.Layer
    warnings: list[Problem]
    document: Document


def project_file() -> Path | None:
    return named_by("SKYPILOT_PROJECT_CONFIG") or first_present([".skyfleet.yaml", ".sky.yaml"])


def named_by(variable: str) -> Path | None:
    """Whether or not it exists: a file that is asked for and missing is an error."""
    return Path(value).expanduser() if (value := os.environ.get(variable)) else None


def first_present(paths: Iterable[str | Path]) -> Path | None:
    return next((found for path in paths if (found := Path(path).expanduser()).exists()), None)


def load_file(path: Path | None) -> Loaded:
    documents = read_documents(path) if path else []
    if len(documents) > 1:
        raise TaskError([documents[1].problem((), "a config file holds one document; remove the --- above")])
    return _checked(documents[0] if documents else Document(str(path), {}))


def load_flags(values: Sequence[str]) -> Loaded:
    """Each is a file, or a dotted `key=value` whose value is YAML."""
    parts = [
        _load_pair(value) if "=" in value and not os.path.lexists(value) else load_file(Path(value))
        for value in values
    ]
    merged = functools.reduce(merge, (part.values for part in parts), keys.Layer())
    document = parts[0].document if len(parts) == 1 else Document("--config", merged)
    return Loaded(merged, [warning for part in parts for warning in part.warnings], document)


def _load_pair(pair: str) -> Loaded:
    dotted, _, text = pair.partition("=")
    if not all(dotted.split(".")):
        raise InvalidError(f"--config: {dotted!r} is not a key; write it as in aws.vpc_name=mine.")
    documents = parse_documents(os.fsencode(text), f"--config {dotted}")
    value: Any = documents[0].data if documents else None
    for key in reversed(dotted.split(".")):
        value = {key: value}
    return _checked(Document("--config", value))


def _checked(document: Document) -> Loaded:
    if not isinstance(document.data, dict):
        raise TaskError([document.problem((), "a config is a mapping of keys")])
    # Through JSON, which is how it travels, so that a date is text here too.
    values = _without_nulls(json.loads(json.dumps(document.data, default=str)))
    try:
        return Loaded(values, [document.problem(*notice) for notice in keys.check(values)], document)
    except KeyedError as error:
        raise TaskError([document.problem(error.key, error.message)]) from None


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}
