"""Carries out the commands that change a cluster. `main` lists the steps of each."""
