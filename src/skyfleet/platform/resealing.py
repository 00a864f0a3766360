"""Moves everything that is encrypted to the first of the server's keys, so that the others can go."""

from collections.abc import Iterator
from uuid import UUID

from sqlalchemy import Column, select, update

from skyfleet.platform.runtime import Runtime
from skyfleet.store.tables import Base

ROWS_AT_ONCE = 500


def reseal(runtime: Runtime) -> int:
    """Returns how many values it moved. The services may be running."""
    columns = (column for table in Base.metadata.tables.values() for column in table.columns)
    return sum(sum(_batches(runtime, column)) for column in columns if column.name.startswith("sealed_"))


def _batches(runtime: Runtime, column: Column[str]) -> Iterator[int]:
    table, sealer, after = column.table, runtime.sealer, UUID(int=0)
    stale = select(table.c.id, column).where(column != "", ~column.startswith(sealer.prefix))
    while rows := runtime.read(stale.where(table.c.id > after).order_by(table.c.id).limit(ROWS_AT_ONCE)):
        after = rows[-1].id
        # One row to a transaction, which takes no two locks, and only if nobody has changed it since.
        for row_id, sealed in rows:
            change = update(table).where(table.c.id == row_id, column == sealed)
            runtime.read(change.values({column: sealer.seal(sealer.open(sealed))}).returning(table.c.id))
        yield len(rows)
