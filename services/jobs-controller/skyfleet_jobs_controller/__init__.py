"""Admits, launches, recovers and cleans up after managed jobs. It only reads rows and files commands."""
