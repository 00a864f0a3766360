"""Finds providers through the `skyfleet.providers` entry points, importing each on first use."""

import functools
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any
from uuid import UUID

from skyfleet.providers.errors import DeniedError
from skyfleet.providers.protocol import Provider


def build_provider(name: str, deployment_id: UUID, config: Mapping[str, Any]) -> Provider:
    return _provider_class(name)(deployment_id, config)


@functools.cache
def _provider_class(name: str) -> type[Provider]:
    for entry_point in entry_points(group="skyfleet.providers", name=name):
        provider: type[Provider] = entry_point.load()
        return provider
    raise DeniedError(f"The provider {name} is not installed on the server.")
