from importlib.metadata import entry_points

import click

_SERVICES = entry_points(group="skyfleet.services")


@click.command()
@click.argument("name", type=click.Choice(sorted(_SERVICES.names)))
def service(name: str) -> None:
    """Run one of the fleet's services in the foreground, with its settings from SKYFLEET_* variables."""
    _SERVICES[name].load()()
