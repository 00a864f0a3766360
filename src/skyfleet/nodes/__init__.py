"""Reaching a cluster's agent: directly for the owner of its line, and through that owner for the rest."""
