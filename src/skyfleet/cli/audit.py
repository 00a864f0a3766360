"""`audit`."""

import click

from skyfleet.cli import options, output
from skyfleet.schemas.events import AuditEntry
from skyfleet.sdk.connection import connect


@click.command()
@click.option("--all-workspaces", is_flag=True, help="With logins and refused tokens. For a server admin.")
@click.option("--user", type=options.NAME, help="Only this user's.")
@click.option("--denied", is_flag=True, help="Only what was refused.")
@options.limit
@options.output
@options.config
def audit(all_workspaces: bool, user: str | None, denied: bool, limit: int, output_format: str) -> None:
    """Show the workspace's changes and denials, newest first. For its admin."""
    found = connect().each(AuditEntry, "/v1/audit" + "/all" * all_workspaces, limit, user=user, denied=denied)

    def row(each: AuditEntry) -> dict[str, object]:
        return {
            **{"TIME": output.timestamp(each.at), "USER": each.user, "FROM": each.address},
            **({"WORKSPACE": each.workspace} if all_workspaces else {}),
            **{"OUTCOME": "done" if each.is_allowed else "DENIED", "ACTION": each.action},
            **{"TARGET": each.target, "DETAIL": each.detail},
        }

    output.print_items(list(found), row, output_format, "No entries.")
