"""What programs may rely on in the API. `make api-surface` records additions, and refuses a loss."""

import json
from pathlib import Path

RECORD = Path(__file__).with_suffix(".json")


def surface(description):
    """Facts by operation and by schema. A change that would break a caller takes one away."""
    facts = {}
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            parameters = operation.get("parameters", [])
            needed = sorted(each["name"] for each in parameters if each.get("required"))
            facts[operation["operationId"]] = [
                f"{method.upper()} {path} for {operation.get('x-least-role', 'anyone')}, needing {needed}",
                *(each["name"] for each in parameters if each["in"] == "query"),
                *(code for code in operation["responses"] if code.startswith(("2", "3"))),
            ]
    for name, schema in description["components"]["schemas"].items():
        is_sent = schema.get("additionalProperties") is False
        needed = [f"needing {sorted(schema.get('required', []))}"] * is_sent
        facts[name] = [*schema.get("properties", ()), *schema.get("enum", ()), *needed]
    return facts


def lost(before, after):
    return [
        f"{name}: {fact}"
        for name, facts in before.items()
        for fact in facts
        if fact not in after.get(name, ())
    ]


def record(facts):
    lines = (f"{json.dumps(name)}: {json.dumps(facts[name])}" for name in sorted(facts))
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
