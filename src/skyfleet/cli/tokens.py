"""`token`."""

from collections.abc import Sequence

import click

from skyfleet.cli import options, output
from skyfleet.client.api import path_of
from skyfleet.errors import NotFoundError
from skyfleet.schemas.identity import MAX_TOKEN_DAYS, SERVICE_MARK, IssuedToken, Token
from skyfleet.sdk.connection import connect


@click.group()
def token() -> None:
    """Create, list and revoke tokens, for people and for service accounts."""


@token.command()
@click.argument("name")
@click.option(
    "--days", type=click.FloatRange(0, MAX_TOKEN_DAYS, min_open=True), default=90, show_default=True
)
@click.option("--role", type=options.ROLE, help="The most that it may do.")
@click.option("--only-in", metavar="WORKSPACE", help="The only workspace where it works.")
@click.option(
    "--service-account", type=options.NAME, help="For this account of the workspace's, made if need be."
)
@click.option("--user", type=options.NAME, help="For this user. For a server admin.")
@options.output
@options.config
def create(
    name: str,
    days: float,
    role: str | None,
    only_in: str | None,
    service_account: str | None,
    user: str | None,
    output_format: str,
) -> None:
    """Print a new token, by default for yourself. It is never shown again."""
    if user and service_account:
        raise click.UsageError("Give one of --user and --service-account.")
    owner = ("users", user) if user else ("service-accounts", service_account) if service_account else ()
    wanted = {"name": name, "days": days, "role": role, "workspace": only_in}
    issued = IssuedToken.model_validate_json(connect().send("POST", path_of(*owner, "tokens"), wanted))
    click.echo(issued.model_dump_json(indent=2) if output_format == "json" else issued.token)
    until = output.timestamp(issued.expires_at) if issued.expires_at else "it is revoked"
    output.remark(f"This is {issued.user}'s until {until}. Revoke it with: skyfleet token revoke {issued.id}")


@token.command("ls")
@click.option("--all-users", "-u", is_flag=True, help="All that you may revoke.")
@options.output
@options.config
def list_tokens(all_users: bool, output_format: str) -> None:
    """List those that still work."""
    found = list(connect().each(Token, "/v1/tokens", all_users=all_users))
    output.print_items(found, _row, output_format, "No tokens.")


@token.command()
@click.argument("wanted", metavar="ID|NAME...", nargs=-1, required=True)
@options.config
def revoke(wanted: Sequence[str]) -> None:
    """Revoke tokens at once, and end their streams and tunnels."""
    client = connect()
    known = list(client.each(Token, "/v1/tokens", all_users=True))
    me = client.info().user
    for each in [_one(known, word, me) for word in dict.fromkeys(wanted)]:
        client.send("DELETE", path_of("tokens", str(each.id)))
        click.echo(f"Revoked {each.user}'s token {each.name}.")


def _one(known: Sequence[Token], word: str, me: str) -> Token:
    """Another person's is found only by its id."""
    nameable = [each for each in known if each.user == me or SERVICE_MARK in each.user]
    found = [each for each in known if word == str(each.id) or (word == each.name and each in nameable)]
    if len(found) != 1:
        which = ", ".join(f"{each.id} ({each.user}'s)" for each in found)
        raise NotFoundError(
            f"Several tokens are named {word}: {which}." if found else f"Token {word} not found."
        )
    return found[0]


def _row(each: Token) -> dict[str, object]:
    return {
        **{"ID": each.id, "NAME": each.name, "USER": each.user, "ONLY_IN": each.workspace, "ROLE": each.role},
        "EXPIRES": output.timestamp(each.expires_at) if each.expires_at else "never",
        "USED": output.ago(each.used_at),
    }
