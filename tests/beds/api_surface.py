"""What programs may rely on in the API. `make api-surface` records additions, and refuses a loss."""

import json
import sys
from pathlib import Path

from skyfleet.platform.runtime import Runtime
from skyfleet.platform.settings import Settings
from skyfleet_api.main import create_app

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


if __name__ == "__main__":
    unused = {"database_url": "postgresql:///", "redis_url": "redis://", "blob_folder": "."}
    now = surface(create_app(Runtime(Settings(**unused, encryption_keys="A" * 43 + "="))).openapi())
    if gone := lost(json.loads(RECORD.read_text()), now):
        sys.exit("\n".join(["These would break programs:", *gone]))
    RECORD.write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(now[k])}" for k in sorted(now)) + "\n}\n"
    )
