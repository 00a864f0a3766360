"""A provider is built from a workspace's account row, never from process-wide state."""

from uuid import UUID

from skyfleet.platform.runtime import Runtime
from skyfleet.providers.protocol import Provider
from skyfleet.providers.registry import build_provider
from skyfleet.store.tables import Account


def provider_of(runtime: Runtime, account_id: UUID | None) -> Provider:
    with runtime.transaction() as session:
        account = session.get_one(Account, account_id)
    return build_provider(account.provider, runtime.deployment.id, runtime.sealer.open(account.sealed_config))
