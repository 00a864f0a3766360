"""Alembic's scripts. `migrate` brings a database up to date."""
