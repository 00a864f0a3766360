"""Connecting, migrating, and what a transaction owes the rest of the fleet once it commits."""

import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

import psycopg
from sqlalchemy import Engine, Text, bindparam, create_engine, event, func, make_url, select
from sqlalchemy.exc import InvalidatePoolError
from sqlalchemy.orm import Session
from sqlalchemy.pool import ConnectionPoolEntry

# A process that freezes in a transaction must not keep its row locks from its successor.
IDLE_TRANSACTION_SECONDS = 5


# A new connection costs Postgres as much as a hundred transactions, so all are kept. They are short, and
# one Python process cannot keep more than this many busy.
CONNECTIONS = 8
# A connection that was in use this lately is not tested first.
TRUSTED_SECONDS = 1

_CLOCK = select(func.clock_timestamp())
_TAKE_TURN = select(func.pg_advisory_xact_lock(func.hashtextextended(bindparam("name", type_=Text), 0)))


def connect(url: str) -> Engine:
    engine = create_engine(
        make_url(url).set(drivername="postgresql+psycopg"),
        pool_size=CONNECTIONS,
        max_overflow=0,
        pool_use_lifo=True,
        hide_parameters=True,
        connect_args={
            "connect_timeout": 5,
            "options": f"-c idle_in_transaction_session_timeout={IDLE_TRANSACTION_SECONDS}s -c timezone=UTC",
        },
    )

    @event.listens_for(engine, "checkout")
    def test_if_long_unused(connection: Any, record: ConnectionPoolEntry, _proxy: object) -> None:
        last_used, record.info["used"] = record.info.get("used"), time.monotonic()
        try:
            if last_used and record.info["used"] - last_used > TRUSTED_SECONDS:
                engine.dialect.do_ping(connection)
        except psycopg.Error as error:
            raise InvalidatePoolError from error

    return engine


def now(session: Session) -> datetime:
    """The database's clock, which is the only one that all replicas share."""
    moment: datetime = session.info.get("now") or session.connection().execute(_CLOCK).scalar_one()
    return moment


def next_epoch(epoch: int) -> int:
    """Follows the clock, so that after a restore from backup it still passes what agents have seen."""
    return max(epoch + 1, time.time_ns() // 1_000_000)


@dataclass
class Signals:
    """Sent after the commit. They only make things prompt: each has a periodic pass as its net."""

    commands: set[tuple[str, UUID]] = field(default_factory=set)
    # A Celery task of the jobs controller's, and its subject.
    wakes: set[tuple[str, UUID]] = field(default_factory=set)
    topics: set[str] = field(default_factory=set)


def signals(session: Session) -> Signals:
    pending: Signals = session.info.setdefault("signals", Signals())
    return pending


def take_turn(session: Session, name: str) -> None:
    """Waits for whoever else has the name, and holds it until the commit."""
    session.connection().execute(_TAKE_TURN, {"name": name})
