"""Locks one row until its transaction ends."""

from typing import TypeVar

from sqlalchemy import Select, bindparam, select
from sqlalchemy.orm import lazyload

Row = TypeVar("Row")


def lock_by_id(table: type[Row]) -> Select[Row]:
    """Takes `id`. It reads the row anew, and lets other rows still come to refer to it."""
    return (
        select(table)
        .filter_by(id=bindparam("id"))
        .options(lazyload("*"))
        .with_for_update(key_share=True)
        .execution_options(populate_existing=True)
    )
