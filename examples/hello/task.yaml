# From the repository's root: skyfleet launch -c hello examples/hello/task.yaml
name: hello

num_nodes: 2

workdir: examples/hello

envs:
  GREETING: Hello

setup: |
  echo "Preparing node $SKYPILOT_SETUP_NODE_RANK with $(python3 --version)."

run: |
  echo "$GREETING from node $SKYPILOT_NODE_RANK of $SKYPILOT_NUM_NODES."
  python3 add_ranks.py
