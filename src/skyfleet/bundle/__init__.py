"""The node runtime: the agent with a Python of its own, for a node that may have nothing but a shell."""
