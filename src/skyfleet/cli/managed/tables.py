"""Managed jobs, their tasks and sweeps, as rows of one table."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from skyfleet.cli import output
from skyfleet.client.job_finding import label
from skyfleet.schemas.managed import ManagedJob, ManagedTask, Sweep

_COLUMNS = """ID TASK NAME USER RESOURCES INFRA POOL WORKER CLUSTER PRIORITY SUBMITTED ELAPSED RAN
    RECOVERIES COST STATUS PARAMETERS LABELS DETAILS"""
_VERBOSE = ("CLUSTER", "PRIORITY")
_ALWAYS = ("RAN", "RECOVERIES")

Row = dict[str, object]


def print_jobs(listed: Sequence[ManagedJob | Sweep], verbose: bool = False, all_users: bool = False) -> None:
    """A column with nothing in it is left out."""
    rows = [row for each in listed for row in (_sweep(each) if isinstance(each, Sweep) else _job(each))]
    hidden = set() if verbose else {*_VERBOSE, *["USER"] * (not all_users)}
    columns = [
        column
        for column in _COLUMNS.split()
        if column in _ALWAYS
        or (column not in hidden and any(row.get(column) not in (None, "") for row in rows))
    ]
    output.print_table([{column: row.get(column) for column in columns} for row in rows], "No managed jobs.")


def _common(each: ManagedJob | Sweep) -> Row:
    return {
        "ID": label(each),
        "NAME": each.name,
        "USER": each.user,
        "POOL": each.pool,
        "PRIORITY": each.priority,
        "SUBMITTED": output.ago(each.submitted_at),
        "ELAPSED": output.duration(each.submitted_at, each.ended_at),
        "STATUS": each.status,
        "LABELS": _pairs(each.labels),
    }


def _sweep(sweep: Sweep) -> Iterator[Row]:
    counts = ", ".join(f"{count:,} {status}" for status, count in sorted(sweep.counts.items()))
    yield _common(sweep) | {
        "RESOURCES": sweep.resources,
        "RECOVERIES": sweep.recoveries,
        "COST": output.cost(sweep.cost),
        "DETAILS": f"sweep: {counts}",
    }


def _job(job: ManagedJob) -> Iterator[Row]:
    whole = _common(job) | {"PARAMETERS": _pairs(job.parameters), "DETAILS": job.reason}
    if len(job.tasks) == 1:
        yield _task(job.tasks[0]) | whole | {"DETAILS": _with_next_try(job.reason, job.tasks[0])}
        return
    yield whole | _sums(job.tasks)
    for task in job.tasks:
        yield _task(task) | {"ID": " ↳", "TASK": task.index, "NAME": task.name}


def _task(task: ManagedTask) -> Row:
    return _sums([task]) | {
        "RESOURCES": task.resources,
        "INFRA": task.offer and task.offer.infra,
        "WORKER": task.worker,
        "CLUSTER": task.cluster,
        "STATUS": task.status,
        "DETAILS": _with_next_try(task.reason, task),
    }


def _sums(tasks: Sequence[ManagedTask]) -> Row:
    seconds = sum(task.run_seconds for task in tasks)
    return {
        "RAN": output.time_span(seconds) if seconds else None,
        "RECOVERIES": sum(task.recoveries for task in tasks),
        "COST": output.cost(sum(task.cost for task in tasks)),
    }


def _with_next_try(reason: str | None, task: ManagedTask) -> str | None:
    moment = task.waiting and task.waiting.next_try_at
    if moment and moment > datetime.now(UTC):
        return f"{reason}; next try in {output.duration(datetime.now(UTC), moment)}"
    return reason


def _pairs(values: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value if value.isprintable() else repr(value)}" for key, value in values.items())
