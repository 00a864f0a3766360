"""Skyfleet runs AI workloads on the compute a team has."""

__version__ = "0.1.0"
