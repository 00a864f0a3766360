"""Connecting, migrating, and what a transaction owes the rest of the fleet once it commits."""

import time
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from sqlalchemy import Engine, create_engine, func, make_url, select
from sqlalchemy.orm import Session

# A process that freezes in a transaction must not keep its row locks from its successor.
IDLE_TRANSACTION_SECONDS = 5


def connect(url: str) -> Engine:
    return create_engine(
        make_url(url).set(drivername="postgresql+psycopg"),
        pool_size=3,
        max_overflow=17,
        pool_use_lifo=True,
        pool_pre_ping=True,
        hide_parameters=True,
        connect_args={
            "connect_timeout": 5,
            "options": f"-c idle_in_transaction_session_timeout={IDLE_TRANSACTION_SECONDS}s -c timezone=UTC",
        },
    )


def now(session: Session) -> datetime:
    """The database's clock, which is the only one that all replicas share."""
    moment: datetime = session.execute(select(func.clock_timestamp())).scalar_one()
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
