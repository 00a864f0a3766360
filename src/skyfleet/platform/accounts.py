"""A provider is built from a workspace's account row, never from process-wide state."""

from uuid import UUID

from skyfleet.catalog.market import Market
from skyfleet.platform.runtime import Runtime
from skyfleet.providers.protocol import Provider, ProviderContext
from skyfleet.providers.registry import build_provider
from skyfleet.store.tables import Account


def provider_of(runtime: Runtime, account_id: UUID | None, market: Market | None = None) -> Provider:
    with runtime.transaction() as session:
        account = session.get_one(Account, account_id)
    config = runtime.sealer.open(account.sealed_config)
    return build_provider(
        account.provider, ProviderContext(runtime.deployment.id, config, market or Market(runtime.catalogs))
    )
