"""The agent that runs on every node: job queue, gang start, GPUs, logs and idleness."""

import os

# gRPC reads these on import. Its fork handlers can hang a child that is about to exec.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
