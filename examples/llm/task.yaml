# skyfleet serve up -n chat examples/llm/task.yaml
# curl -N "$(skyfleet serve status --endpoint chat)/chat" --json '{"prompt": "Why is the sky blue?"}'
workdir: examples/llm

envs:
  MODEL: HuggingFaceTB/SmolLM2-135M-Instruct

resources:
  cpus: 2+
  ports: 8000

service:
  readiness_probe: /health
  replica_policy:
    min_replicas: 1
    max_replicas: 3
    target_qps_per_replica: 0.5

setup: |
  python3 -m venv ~/venv
  ~/venv/bin/pip install --quiet torch==2.13.0 transformers fastapi uvicorn

run: ~/venv/bin/uvicorn server:app --host 0.0.0.0 --port 8000 --no-access-log
