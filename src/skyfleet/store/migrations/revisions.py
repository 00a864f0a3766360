"""Which schema there is and which this code needs, without loading Alembic. Revisions sort in order."""

from pathlib import Path

from sqlalchemy import text

APPLIED = text("SELECT version_num FROM alembic_version")


def latest() -> str:
    return max(path.name.partition("_")[0] for path in Path(__file__).with_name("versions").glob("[0-9]*.py"))
