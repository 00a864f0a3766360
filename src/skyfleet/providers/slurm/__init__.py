"""Slurm clusters, through their login nodes. A region and a scope are a cluster, and a zone a partition."""
