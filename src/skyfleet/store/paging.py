"""Keyset paging and name globs."""

import fnmatch
import re
from collections.abc import Sequence
from typing import Any, TypeVar

import sqlalchemy
from sqlalchemy import ColumnElement, Select, or_, true
from sqlalchemy.orm import InstrumentedAttribute, Session

Row = TypeVar("Row")


def page(
    session: Session,
    query: Select[Row],
    key: InstrumentedAttribute[int],
    cursor: int | None,
    limit: int,
    *,
    newest_first: bool = True,
) -> tuple[Sequence[Row], str | None]:
    rows, more = page_of_rows(session, query, key, cursor, limit, newest_first=newest_first)
    return [row[0] for row in rows], more


def page_of_rows(
    session: Session,
    query: Select[*tuple[Any, ...]],
    key: InstrumentedAttribute[Any],
    cursor: int | None,
    limit: int,
    *,
    newest_first: bool = True,
) -> tuple[Sequence[sqlalchemy.Row[*tuple[Any, ...]]], str | None]:
    if cursor is not None:
        query = query.where(key < cursor if newest_first else key > cursor)
    in_order = query.add_columns(key.label("page_key")).order_by(key.desc() if newest_first else key)
    rows = session.execute(in_order.limit(limit + 1)).all()
    return rows[:limit], str(rows[limit - 1].page_key) if len(rows) > limit else None


def might_match(column: InstrumentedAttribute[str], globs: Sequence[str]) -> ColumnElement[bool]:
    """Narrows a query; `matches` has the last word, since LIKE has no `[...]`."""
    patterns = [re.sub(r"\[.*\]|[*%\\]", "%", glob).replace("?", "_") for glob in globs]
    return or_(*(column.like(pattern) for pattern in patterns)) if globs else true()


def matches(name: str, globs: Sequence[str]) -> bool:
    return not globs or any(fnmatch.fnmatchcase(name, glob) for glob in globs)
