"""Pools of machines that a team reaches over SSH. A region and a scope are both a pool."""
