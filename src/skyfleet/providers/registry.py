"""Finds providers through the `skyfleet.providers` entry points, importing each on first use."""

import functools
from importlib.metadata import EntryPoint, entry_points

from skyfleet.providers.errors import DeniedError
from skyfleet.providers.protocol import Provider, ProviderContext


@functools.cache
def installed_providers() -> dict[str, EntryPoint]:
    return {entry_point.name: entry_point for entry_point in entry_points(group="skyfleet.providers")}


def build_provider(name: str, context: ProviderContext) -> Provider:
    if name not in installed_providers():
        raise DeniedError(f"The provider {name} is not installed on the server.")
    provider: Provider = installed_providers()[name].load()(context)
    return provider
