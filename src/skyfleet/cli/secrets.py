"""`secret`."""

import sys

import click

from skyfleet.cli import options, output
from skyfleet.client.api import path_of
from skyfleet.errors import InvalidError
from skyfleet.schemas.secrets import SecretEntry, SecretScope
from skyfleet.sdk.connection import connect

# More than the server takes, so that it is the one to say how much.
READ_BYTES = 2**20

_named = options.together(
    click.argument("name", type=options.NAME),
    click.option(
        "--scope",
        type=click.Choice([scope.value for scope in SecretScope], case_sensitive=False),
        default=SecretScope.PERSONAL.value,
        show_default=True,
        help="Whose tasks can use it: yours, the workspace's or everyone's.",
    ),
    options.config,
)


@click.group()
def secret() -> None:
    """Store secrets on the server. A task gets one by naming it under secrets, with no value."""


@secret.command("set")
@_named
def set_secret(name: str, scope: str) -> None:
    """Store the value that you type, or that standard input holds. A single line loses its line end."""
    if "=" in name:
        raise click.UsageError(
            "Give the name alone. The value is asked for, so that no process list shows it."
        )
    scope, name = _split(name, scope)
    value = click.prompt("Value", hide_input=True, err=True) if sys.stdin.isatty() else _piped()
    connect().send("PUT", path_of("secrets", scope, name), {"value": value})
    click.echo(f"Stored the {scope} secret {name}.")


@secret.command("ls")
@options.output
@options.config
def list_secrets(output_format: str) -> None:
    """List those that your tasks can use here. No value is ever shown."""
    output.print_items(
        list(connect().each(SecretEntry, "/v1/secrets")),
        lambda each: {
            "NAME": each.name,
            "SCOPE": each.scope,
            "SET_BY": each.set_by,
            "SET": output.ago(each.set_at),
        },
        output_format,
        "No secrets.",
    )


@secret.command()
@_named
def delete(name: str, scope: str) -> None:
    """Delete one. Jobs that have it keep it; a managed job that recovers fails without it."""
    scope, name = _split(name, scope)
    connect().send("DELETE", path_of("secrets", scope, name))
    click.echo(f"Deleted the {scope} secret {name}.")


def _split(name: str, scope: str) -> tuple[str, str]:
    """A task's spelling, as in workspace.NAME, works here too."""
    prefix, _, variable = name.partition(".")
    return (prefix, variable) if variable and prefix in list(SecretScope) else (scope, name)


def _piped() -> str:
    try:
        text = sys.stdin.buffer.read(READ_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidError("A secret is UTF-8 text. Save it so, or encode it with base64.") from None
    if not (line := text.rstrip("\r\n")):
        raise InvalidError("Standard input holds no value.")
    return text if "\n" in line else line
