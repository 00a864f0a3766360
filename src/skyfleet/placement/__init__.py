"""Where a task runs. Pure."""
