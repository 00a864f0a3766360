"""What runs beside the agent on a machine that is reached over SSH: a pool's host, or Slurm's nodes."""
