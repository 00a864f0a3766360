"""`usage` and `quota`."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from skyfleet.cli import options, output
from skyfleet.client.api import Client, path_of
from skyfleet.schemas.quotas import ANY_GPU, EACH_USER, Usage
from skyfleet.sdk.connection import connect
from skyfleet.task import accelerators
from skyfleet.task.units import format_number

NO_LIMIT = "none"

_user = click.option(
    "--user",
    type=options.NAME,
    help=f"This user's, or with '{EACH_USER}' that of each who has none of their own.",
)


@click.command()
@options.all_users
@options.output
@options.config
def usage(all_users: bool, output_format: str) -> None:
    """Show what the workspace and you hold and have spent, against the limits."""
    found = list(connect().each(Usage, "/v1/usage", all_users=all_users))
    if output_format == "json":
        output.print_json(found)
    else:
        output.print_table([row for each in found for row in _rows(each)], "")


@click.group()
def quota() -> None:
    """Limit a workspace, as a server admin, or its users, as its admin. 'usage' shows the limits."""


@quota.command("set")
@_user
@click.option("--gpus", multiple=True, metavar="[TYPE:]COUNT", help="Of one type, or of all types together.")
@click.option("--nodes", metavar="COUNT")
@click.option("--hourly-cost", metavar="DOLLARS")
@click.option("--monthly-cost", metavar="DOLLARS", help="Once it is spent, nothing that costs money starts.")
@options.config
def set_quota(user: str | None, gpus: Sequence[str], **given: str | None) -> None:
    """Change the limits that are given; 'none' lifts one. What runs already goes on."""
    changes = {key: _amount(text) for key, text in given.items() if text is not None}
    if not (changes or gpus):
        raise click.UsageError("Give a limit, such as --gpus H100:8.")
    client = connect()
    limits: dict[str, Any] = _usage_of(client, user).limits.model_dump() | changes
    for kind, _, count in (each.rpartition(":") for flag in gpus for each in flag.split(",")):
        kind = accelerators.canonical(kind.strip() or ANY_GPU)
        if kind != ANY_GPU and accelerators.is_gpu(kind) and not accelerators.memory_gb(kind):
            output.warn(f"{kind} is no GPU that Skyfleet knows. The limit holds only for that exact name.")
        others = {name: limit for name, limit in limits["gpus"].items() if name != kind}
        limits["gpus"] = others | ({} if (amount := _amount(count)) is None else {kind: amount})
    client.send("PUT", _path(user), limits)
    output.print_table(list(_rows(_usage_of(client, user))), "")


@quota.command()
@_user
@options.config
def clear(user: str | None) -> None:
    """Lift every limit. A user is then held to what each user is."""
    if user:
        connect().send("DELETE", _path(user))
    else:
        connect().send("PUT", _path(user), {})
    click.echo(f"Cleared the quota of {_who(user)}.")


def _path(user: str | None) -> str:
    return path_of("quota", "users", user) if user else path_of("quota")


def _usage_of(client: Client, user: str | None) -> Usage:
    found = {each.user: each for each in client.each(Usage, "/v1/usage", all_users=True)}
    return (
        found.get(user)
        or found.get(EACH_USER)
        or Usage.model_validate({"user": user, "used": {}, "limits": {}})
    )


def _amount(text: str) -> float | None:
    try:
        return None if text.strip().lower() == NO_LIMIT else float(text.strip().removeprefix("$"))
    except ValueError:
        raise click.UsageError(
            f"{text!r} is not a limit; write a number such as 5000, or {NO_LIMIT}."
        ) from None


def _who(user: str | None) -> str:
    return "each user" if user == EACH_USER else user or "the workspace"


def _rows(each: Usage) -> Iterator[dict[str, object]]:
    used, limits = each.used, each.limits
    measures = [
        ("GPUs", sum(used.gpus.values()), limits.gpus.get(ANY_GPU), format_number),
        *(
            (f"{name} GPUs", used.gpus.get(name), limits.gpus.get(name), format_number)
            for name in sorted({*limits.gpus, *used.gpus} - {ANY_GPU})
        ),
        ("nodes", used.nodes, limits.nodes, format_number),
        ("cost an hour", used.hourly_cost, limits.hourly_cost, output.dollars),
        ("cost this month", used.monthly_cost, limits.monthly_cost, output.dollars),
    ]
    for what, figure, limit, show in measures:
        in_use = None if each.user == EACH_USER else show(figure or 0)
        yield {
            "WHO": _who(each.user),
            "WHAT": what,
            "USED": in_use,
            "LIMIT": None if limit is None else show(limit),
        }
