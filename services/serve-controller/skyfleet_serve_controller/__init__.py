"""Keeps services' replicas and pools' workers at size, and balances services' requests."""
