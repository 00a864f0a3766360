"""`launch` and `exec`."""

import contextlib
import getpass
import re
import secrets
import sys
from collections.abc import Sequence
from typing import Any

import click
from pydantic import TypeAdapter, ValidationError

from skyfleet.cli import options, session
from skyfleet.cli.job_output import show_logs
from skyfleet.cli.output import remark
from skyfleet.cli.task_flags import build_task, task_flags
from skyfleet.client.api import Client
from skyfleet.schemas.clusters import ClusterStatus
from skyfleet.schemas.requests import ExecRequest, LaunchRequest, PlanRequest, Request, RequestKind
from skyfleet.task.model import Autostop, ClusterName, Task, WaitFor

detach_run = click.option("--detach-run", "-d", is_flag=True, help="Return once the job is submitted.")


@click.command()
@click.argument("entrypoint", nargs=-1)
@click.option("--cluster", "-c", help="The cluster to create or reuse. By default, a new one.")
@task_flags
@detach_run
@click.option("--dryrun", is_flag=True, help="Show where it would run, and do nothing.")
@options.autostop
@options.retry_until_up
@click.option("--no-setup", is_flag=True, help="Skip the task's setup.")
@click.option("--fast", is_flag=True, help="Skip setup and file mounts if the cluster is already up.")
@options.yes
@options.run_async
@options.refused("--resize", is_flag=True)
@options.refused("--workspace", "-w")
@options.refused("--clone-disk-from")
def launch(
    entrypoint: Sequence[str],
    cluster: str | None,
    detach_run: bool,
    dryrun: bool,
    idle_minutes: int | None,
    down: bool,
    wait_for: WaitFor | None,
    retry_until_up: bool,
    no_setup: bool,
    fast: bool,
    yes: bool,
    run_async: bool,
    **flags: Any,
) -> None:
    """Run a task on a new or existing cluster.

    ENTRYPOINT is a task file or a shell command. Exits with 0 if the job succeeds, 100 if it fails and
    103 if it is cancelled. Ctrl-C detaches and leaves the job running.
    """
    name = _fresh_name() if cluster is None else _checked_name(cluster)
    task = build_task(entrypoint, flags)
    _override_autostop(task, idle_minutes, down, wait_for)
    client = session.connect()
    if dryrun or not yes:
        question = _show_plan(client, name, task)
        if dryrun:
            return
        session.confirm(question or "", yes=question is None)
    switches = {"no_setup": no_setup, "fast": fast, "retry_until_up": retry_until_up}
    body = LaunchRequest(task=task.spec(), **_upload(client, task), **switches)
    _see_through(client, client.submit(RequestKind.LAUNCH, name, body), run_async, detach_run)


@click.command("exec")
@click.argument("words", nargs=-1, metavar="CLUSTER ENTRYPOINT")
@click.option("--cluster", "-c", hidden=True)
@task_flags
@detach_run
@options.run_async
def execute(
    words: Sequence[str], cluster: str | None, detach_run: bool, run_async: bool, **flags: Any
) -> None:
    """Run a task on a cluster that is up.

    Copies the workdir and runs the task's `run`, with its envs, secrets, num_nodes and accelerators.
    Setup, file mounts and the other resources are left as they were launched.
    """
    name, *entrypoint = words if cluster is None and words else (cluster, *words)
    if name is None or not entrypoint:
        raise click.UsageError("Name a cluster, and a task file or a command.")
    task = build_task([word for word in entrypoint if word], flags, use_mounts=False)
    name = _checked_name(name, " If -c belongs to your command, quote the command." * (cluster is not None))
    client = session.connect()
    body = ExecRequest(task=task.spec(), workdir=_upload(client, task).get("workdir"))
    _see_through(client, client.submit(RequestKind.EXEC, name, body), run_async, detach_run)


def _upload(client: Client, task: Task) -> dict[str, Any]:
    if not (task.workdir or task.file_mounts):
        return {}
    from skyfleet.client.uploading import upload_files  # noqa: PLC0415 - a bare command should not wait for it

    return vars(upload_files(client, task, remark))


def _see_through(client: Client, request: Request, run_async: bool, detach_run: bool) -> None:
    if run_async:
        session.announce(request)
        return
    result = session.wait(client, request)
    name, job_id = request.cluster_name, result.job_id
    hints = {"Run more": f"exec {name} COMMAND", "Terminate": f"down {name}"}
    if job_id is None:
        remark("The task has nothing to run.")
    else:
        click.echo(f"Job submitted, ID: {job_id}")
        hints = {
            "Its logs": f"logs {name} {job_id}",
            "Cancel it": f"cancel {name} {job_id}",
            "Queue": f"queue {name}",
            **hints,
        }
    remark("\n".join(f"  {f'{what}:':<11}skyfleet {command}" for what, command in hints.items()))
    if job_id is not None and not detach_run:
        sys.exit(show_logs(client, str(name), str(result.cluster_id), job_id, follow=True))


def _show_plan(client: Client, name: str, task: Task) -> str | None:
    """Returns the question to ask, if there is one."""
    plan = session.wait(client, client.submit(RequestKind.PLAN, name, PlanRequest(task=task.spec())))
    if plan.cluster_id is None:
        if plan.offer:
            price = plan.offer.hourly_price * task.num_nodes
            machines = f"{plan.offer.describe(task.num_nodes)} on {plan.offer.infra}"
            click.echo(f"New cluster {name}: {machines}, ${price:.2f} an hour.")
        return f"Launch cluster {name}?"
    existing = client.cluster(str(plan.cluster_id))
    click.echo(f"The task would run on {existing.user}'s cluster {name}, which is {existing.status}.")
    return f"Start cluster {name}?" if existing.status is ClusterStatus.STOPPED else None


def _override_autostop(task: Task, idle_minutes: int | None, down: bool, wait_for: WaitFor | None) -> None:
    given = {"idle_minutes": idle_minutes, "down": down or None, "wait_for": wait_for}
    if idle_minutes is not None and idle_minutes < 0:
        task.resources.autostop = False
    elif idle_minutes is not None or down or task.resources.autostop:
        changes = {key: value for key, value in given.items() if value is not None}
        task.resources.autostop = (task.resources.autostop or Autostop()).model_copy(update=changes)
    elif wait_for:
        raise click.UsageError("--wait-for needs --idle-minutes-to-autostop or --down.")


def _checked_name(name: str, advice: str = "") -> str:
    try:
        return TypeAdapter(ClusterName).validate_python(name)
    except ValidationError as error:
        raise click.UsageError(
            error.errors()[0]["msg"].removeprefix("Value error, ") + "." + advice
        ) from None


def _fresh_name() -> str:
    user = ""
    with contextlib.suppress(KeyError, OSError):
        user = re.sub(r"[^a-z0-9]", "", getpass.getuser().lower())
    return f"sky-{secrets.token_hex(2)}-{user or 'user'}"
