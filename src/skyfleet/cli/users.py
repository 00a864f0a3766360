"""`user`."""

import click

from skyfleet.cli import options, output
from skyfleet.client.api import path_of
from skyfleet.schemas.identity import User
from skyfleet.sdk.connection import connect

_name = click.argument("name", type=options.NAME)


@click.group()
def user() -> None:
    """Manage the server's users. For a server admin; 'workspace add' gives them access."""


@user.command("ls")
@options.output
def list_users(output_format: str) -> None:
    """List users and service accounts."""
    output.print_items(list(connect().each(User, "/v1/users")), _row, output_format, "No users.")


@user.command()
@_name
@click.option("--server-admin", is_flag=True, help="An admin of every workspace, and of the server.")
def create(name: str, server_admin: bool) -> None:
    """Create a user, for a server with no identity provider. 'token create --user' gives them a token."""
    connect().send("POST", "/v1/users", {"name": name, "is_server_admin": server_admin})
    click.echo(f"Created user {name}.")


@user.command()
@_name
@click.option("--server-admin/--no-server-admin", "is_server_admin", default=None)
@click.option(
    "--disable/--enable", "is_disabled", default=None, help="No token of theirs works. What they run goes on."
)
def update(name: str, **changes: bool | None) -> None:
    """Change a user's standing."""
    if set(changes.values()) == {None}:
        raise click.UsageError("Say what to change, such as --disable.")
    changed = User.model_validate_json(connect().send("PATCH", path_of("users", name), changes))
    output.print_table([_row(changed)], "")


def _row(each: User) -> dict[str, object]:
    standing = "disabled" if each.is_disabled else "server admin" * each.is_server_admin
    return {
        "NAME": each.name,
        "STANDING": standing,
        "GROUPS": ",".join(each.groups),
        "CREATED": output.ago(each.created_at),
    }
