"""The fault suite. `python -m tests.chaos --help`, inside `lab-bed run`."""
