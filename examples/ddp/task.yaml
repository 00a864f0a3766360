# From the repository's root: skyfleet launch -c ddp examples/ddp/task.yaml
# Add --gpus NAME:COUNT to train on GPUs, with a process for each.
name: ddp

num_nodes: 2

workdir: examples/ddp

envs:
  # For a smaller download on a machine with no GPU:
  #   --env TORCH='torch --index-url https://download.pytorch.org/whl/cpu'
  TORCH: torch
  EPOCHS: 10

setup: |
  set -e
  python3 -m venv ~/venv
  ~/venv/bin/pip install --quiet numpy $TORCH

run: |
  ~/venv/bin/torchrun \
    --nnodes "$SKYPILOT_NUM_NODES" \
    --node-rank "$SKYPILOT_NODE_RANK" \
    --nproc-per-node "$((SKYPILOT_NUM_GPUS_PER_NODE > 0 ? SKYPILOT_NUM_GPUS_PER_NODE : 1))" \
    --master-addr "$(echo "$SKYPILOT_NODE_IPS" | head -n 1)" \
    --master-port 29500 \
    train.py --epochs "$EPOCHS"
