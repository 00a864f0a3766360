"""A provider is built from a workspace's account row, never from process-wide state."""

import functools
from collections.abc import Callable, Mapping
from typing import Any
from uuid import UUID

from skyfleet.catalog.market import Market
from skyfleet.config.layers import Config
from skyfleet.platform.config import config_for
from skyfleet.platform.runtime import Runtime
from skyfleet.providers.protocol import Provider, ProviderContext
from skyfleet.providers.registry import provider_class
from skyfleet.store.scopes import Scope
from skyfleet.store.tables import Account, Attempt


def provider_of(
    runtime: Runtime, scope: Scope, config: Config | None = None, market: Market | None = None
) -> Provider:
    """With no config, it has the server's own."""
    with runtime.transaction() as session:
        account = session.get_one(Account, scope.account_id)
    layers = functools.cache(lambda: config or config_for(runtime, account.workspace_id))
    return _build(runtime, account, scope.name, lambda at: layers().of_provider(account.provider, at), market)


def provider_of_attempt(runtime: Runtime, attempt_id: UUID | None) -> Provider:
    """With the settings of its launch, whatever the config has become since."""
    with runtime.transaction() as session:
        attempt = session.get_one(Attempt, attempt_id)
        account = session.get_one(Account, attempt.account_id)
    return _build(runtime, account, attempt.scope, lambda _: runtime.sealer.open(attempt.sealed_settings))


def _build(
    runtime: Runtime,
    account: Account,
    scope: str,
    settings: Callable[[str | None], Mapping[str, Any]],
    market: Market | None = None,
) -> Provider:
    context = ProviderContext(
        deployment_id=runtime.deployment.id,
        account=runtime.sealer.open(account.sealed_config),
        market=market or Market(runtime.catalogs),
        bundles=runtime.bundles,
        settings=settings,
        scope=scope,
    )
    return provider_class(account.provider)(context)
