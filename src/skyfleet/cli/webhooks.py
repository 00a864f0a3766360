"""`webhook`."""

from collections.abc import Sequence
from uuid import UUID

import click

from skyfleet.cli import options, output
from skyfleet.client.api import path_of
from skyfleet.schemas.events import CreatedWebhook, Delivery, Webhook
from skyfleet.sdk.connection import connect

_named = options.together(click.argument("name", type=options.NAME), options.config)


@click.group()
def webhook() -> None:
    """Have the workspace's events posted to a URL, signed. For its admin."""


@webhook.command()
@_named
@click.argument("url")
@click.option("--type", "types", multiple=True, default=["*"], help="Only these events: job.failed, 'job.*'.")
def add(name: str, url: str, types: Sequence[str]) -> None:
    """Add one, and print the secret that signs its messages. It is never shown again."""
    created = connect().send("POST", "/v1/webhooks", {"name": name, "url": url, "types": types})
    click.echo(CreatedWebhook.model_validate_json(created).secret)


@webhook.command("ls")
@options.output
@options.config
def list_webhooks(output_format: str) -> None:
    """List them."""
    output.print_items(list(connect().each(Webhook, "/v1/webhooks")), _row, output_format, "No webhooks.")


@webhook.command()
@_named
def delete(name: str) -> None:
    """Delete one, with what it has not been sent yet."""
    connect().send("DELETE", path_of("webhooks", name))
    click.echo(f"Deleted webhook {name}.")


@webhook.command()
@_named
@options.limit
@options.output
def deliveries(name: str, limit: int, output_format: str) -> None:
    """Show what it has been sent and how it answered, newest first."""
    found = list(connect().each(Delivery, path_of("webhooks", name, "deliveries"), limit))
    output.print_items(found, _delivery_row, output_format, "No deliveries.")


@webhook.command()
@_named
@click.argument("delivery_id", type=click.UUID)
def retry(name: str, delivery_id: UUID) -> None:
    """Send a delivery again now. That also enables a webhook that had answered 410."""
    connect().send("POST", path_of("webhooks", name, "deliveries", str(delivery_id), "retry"))
    click.echo("It is being sent again.")


def _row(each: Webhook) -> dict[str, object]:
    state = "disabled, since it answered 410" if each.is_disabled else "enabled"
    return {"NAME": each.name, "HOST": each.host, "TYPES": ",".join(each.types), "STATE": state}


def _delivery_row(each: Delivery) -> dict[str, object]:
    return {
        "ID": each.id,
        "EVENT": each.event_id,
        "TYPE": each.type,
        "STATUS": each.status,
        "TRIES": len(each.tries),
        "NEXT_TRY": each.next_try_at and output.timestamp(each.next_try_at),
        "LAST_ANSWER": next((last.http_status or last.error for last in each.tries[-1:]), None),
    }
