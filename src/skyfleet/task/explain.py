"""Turns pydantic's errors into a key and a message in plain words."""

import typing
from collections.abc import Iterator

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from skyfleet.task.fields import suggest
from skyfleet.task.problems import KeyedError, KeyPath

_MAPPING = "must be a mapping, with one 'key: value' to a line"
_PLAIN_WORDS = {
    "string_type": "must be text; for several lines, start a block with |",
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "list_type": "must be a list, with '- ' before each item",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "int_from_float": "must be a whole number",
    "float_parsing": "must be a number",
    "float_type": "must be a number",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "missing": "is required",
}
# Accepted in a file, and rewritten before the models see them.
_OTHER_SPELLINGS = {"Resources": ["infra", "gpus"], "ResourceChoices": ["infra", "gpus"]}


def explain(root: type[BaseModel], details: ErrorDetails) -> tuple[KeyPath, str]:
    key, model = _locate(root, details["loc"])
    if isinstance(cause := details.get("ctx", {}).get("error"), KeyedError):
        return (*key, *cause.key), cause.message
    if details["type"] == "extra_forbidden":
        return key, f"unknown key; {_way_out(root, model, key)}"
    message = details["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    return key, _PLAIN_WORDS.get(details["type"], message)


def _locate(root: type[BaseModel], location: KeyPath) -> tuple[KeyPath, type[BaseModel]]:
    """The key as a file has it, without the names of a union's branches, and the model that it is in."""
    key: list[str | int] = []
    model, expects_field = root, True
    for index, part in enumerate(location):
        is_last = index == len(location) - 1
        if expects_field and part in model.model_fields:
            annotation = model.model_fields[str(part)].annotation
            inner = next(_models_in(annotation), None)
            expects_field = inner is not None and not _is_mapping(annotation)
            model = inner if inner and not is_last else model
        elif _is_branch(part, model):
            continue
        else:
            expects_field = True
        key.append(part)
    return tuple(key), model


def _is_branch(part: str | int, model: type[BaseModel]) -> bool:
    plain = ("str", "int", "float", "bool", "constrained-str", "constrained-float", model.__name__)
    return isinstance(part, str) and (part in plain or (part.endswith("]") and "[" in part))


def _is_mapping(annotation: object) -> bool:
    return typing.get_origin(annotation) is dict


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)


def _keys(model: type[BaseModel]) -> list[str]:
    return [*model.model_fields, *_OTHER_SPELLINGS.get(model.__name__, [])]


def _way_out(root: type[BaseModel], model: type[BaseModel], key: KeyPath) -> str:
    name = str(key[-1])
    if model is not root and name in root.model_fields:
        return "it belongs at the top level, unindented"
    for section, field in root.model_fields.items():
        inner = next(_models_in(field.annotation), None)
        if (
            inner
            and inner is not model
            and section in ("resources", "service", "config")
            and name in _keys(inner)
        ):
            return f"it belongs under {section}"
    return suggest(name, sorted(_keys(model)), "the keys here are")
