#!/bin/sh
# Usage: submit.sh NAME COMMAND. Needs curl and python3, SKYFLEET_ENDPOINT and SKYFLEET_TOKEN.
set -eu

job=$(python3 -c '
import json, sys
print(json.dumps({"name": sys.argv[1], "tasks": [{"task": {"run": sys.argv[2]}}]}))' "$1" "$2")

# The token goes through standard input, where no process list shows it.
# With the key, sending this again submits nothing more.
echo "Authorization: Bearer $SKYFLEET_TOKEN" | curl --silent --show-error --fail-with-body --retry 5 \
    --header @- --header "Idempotency-Key: $1" --header "Content-Type: application/json" \
    --data "$job" "$SKYFLEET_ENDPOINT/v1/jobs/launch"
