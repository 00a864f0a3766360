"""Nodes on the server's own machine: each is an agent with a home folder and an address."""
