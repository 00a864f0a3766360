"""The fleet's state in figures, for the gauges and for `skyfleet doctor`."""

from collections import Counter
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import exists, func, select

from skyfleet.platform import notices
from skyfleet.platform.health import FOR_SERVING, SERVICES
from skyfleet.platform.runtime import Runtime
from skyfleet.store import commands, wakes
from skyfleet.store.tables import Attempt, Cluster, Replica, Wake

QUEUES = (commands.PROVISIONER, commands.STATUS_REFRESHER, wakes.JOBS_CONTROLLER, wakes.SERVE_CONTROLLER)
# Some providers take minutes to let a machine go.
OVERDUE_AFTER = timedelta(minutes=15)


class Backlog(NamedTuple):
    depth: int = 0
    age_seconds: float = 0


def backlogs(runtime: Runtime) -> dict[str, Backlog]:
    """From Postgres, since Redis may have lost a message or hold it twice."""
    found = dict.fromkeys(QUEUES, Backlog())
    due = select(Wake.task, func.count(), func.now() - func.min(Wake.due_at)).where(Wake.due_at <= func.now())
    for queue, depth, age in [
        *runtime.read(commands.BACKLOG),
        *((wakes.QUEUE_OF.get(task, task), *rest) for task, *rest in runtime.read(due.group_by(Wake.task))),
    ]:
        if depth:
            so_far = found.get(queue, Backlog())
            found[queue] = Backlog(so_far.depth + depth, max(so_far.age_seconds, age.total_seconds()))
    return found


def healthy_replicas(runtime: Runtime) -> dict[str, int]:
    counts = Counter(notice["service"] for notice in notices.read(runtime, notices.HEALTHY))
    is_dormant = (marker := runtime.settings.serving_marker) and not marker.exists()
    return {name: 0 for name in SERVICES if not (is_dormant and name in FOR_SERVING)} | counts


def orphans(runtime: Runtime) -> int:
    return sum(notices.read(runtime, notices.ORPHANS))


def overdue_attempts(runtime: Runtime) -> int:
    """Those that are over, and whose provider has not let their machines go."""
    overdue = select(func.count()).where(~Attempt.released, Attempt.finished_at < func.now() - OVERDUE_AFTER)
    return int(runtime.read(overdue)[0][0])


def unheld_lines(runtime: Runtime) -> int:
    is_held = exists().where(Replica.id == Cluster.line_owner_id, Replica.expires_at > func.now())
    unheld = select(func.count()).select_from(Cluster).where(Cluster.needs_line, ~is_held)
    return int(runtime.read(unheld)[0][0])
