"""Takes some of a table's rows, while other replicas take others."""

from uuid import UUID

from sqlalchemy import Select, Update, update

from skyfleet.store.tables import Account, Cluster, Command, Delivery, Upload, Wake


def update_batch(
    table: type[Account | Cluster | Command | Delivery | Upload | Wake], ids: Select[UUID]
) -> Update:
    """Of the rows that `ids` selects, up to its limit, and passing over those that are locked."""
    # Not `id IN (...)`, which Postgres may run anew for each row, and so go past the limit.
    batch = ids.with_for_update(key_share=True, skip_locked=True, of=table).cte()
    return update(table).where(table.id == batch.c.id)
