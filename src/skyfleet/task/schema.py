"""The JSON Schema that editors check task files with. It is looser than `validate`, and never stricter."""

from typing import Any

from pydantic.json_schema import models_json_schema

from skyfleet.task.groups import Header
from skyfleet.task.model import Task
from skyfleet.task.spellings import INTERNAL_KEYS

_TEXT = {"type": "string"}
_OLD = {"deprecated": True}


def task_schema() -> dict[str, Any]:
    _, schema = models_json_schema([(Task, "validation"), (Header, "validation")])
    models = schema["$defs"]
    for name in ("Resources", "ResourceChoices"):
        keys = models[name]["properties"]
        keys["infra"] = {**_TEXT, "description": "cloud, cloud/region or cloud/region/zone; * for any."}
        keys |= {"gpus": keys["accelerators"], "spot_recovery": _OLD, "ephemeral_storage": _OLD}
        keys["autostop"] = _or(keys["autostop"], {"type": ["boolean", "integer", "string"]})
        keys["job_recovery"] = _or(keys["job_recovery"], _TEXT)
    models["Autostop"]["properties"] |= {"hook": _OLD, "hook_timeout": _OLD}
    models["ReadinessProbe"]["properties"]["period_seconds"] = _OLD
    keys = models["Task"]["properties"]
    keys |= dict.fromkeys(("experimental", *INTERNAL_KEYS), _OLD)
    keys["secrets"] = _or(keys["secrets"], {"type": "array", "items": _TEXT})
    models["Header"] |= {"required": ["execution"], "additionalProperties": True}
    for model in models.values():
        model["properties"] = {
            key: _or(value, {"type": "null"}) for key, value in model["properties"].items()
        }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Skyfleet task",
        "if": {"required": ["execution"]},
        "then": {"$ref": "#/$defs/Header"},
        "else": {"$ref": "#/$defs/Task"},
        "$defs": _loosened(models),
    }


def _or(schema: dict[str, Any], form: dict[str, Any]) -> dict[str, Any]:
    notes = {
        key: schema[key] for key in ("description", "deprecated", "default") if schema.get(key) is not None
    }
    rest = {
        key: value
        for key, value in schema.items()
        if key not in ("title", "description", "deprecated", "default")
    }
    forms = rest.get("anyOf", [rest])
    return notes | ({"anyOf": forms if form in forms else [*forms, form]} if rest else {})


def _loosened(value: Any) -> Any:
    """A number or a switch may be quoted, or be a variable."""
    if isinstance(value, list):
        return [_loosened(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") in ("integer", "number", "boolean"):
        return value | {"type": [value["type"], "string"]}
    return {key: _loosened(item) for key, item in value.items()}
