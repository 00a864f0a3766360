"""Makes a database ready to serve. Safe to run at every start."""

import contextlib
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from skyfleet.errors import TransientError
from skyfleet.platform.runtime import Runtime
from skyfleet.platform.trust import Trust
from skyfleet.providers.errors import DeniedError
from skyfleet.providers.protocol import Importing
from skyfleet.providers.registry import provider_class
from skyfleet.store import identity
from skyfleet.store.migrations.migrate import migrate
from skyfleet.store.tables import Account, Deployment


def bootstrap(
    runtime: Runtime, user: str, workspace: str, token: str, accounts: Mapping[str, Mapping[str, Any]]
) -> None:
    try:
        runtime.engine.connect().close()
    except OperationalError as error:
        raise TransientError(f"Cannot reach the database: {error.orig}") from None
    accounts = {name: _with_credentials(name, account) for name, account in accounts.items()}
    with runtime.transaction() as session:
        migrate(session.connection())
        if deployment := session.scalar(select(Deployment)):
            Trust.open(runtime.sealer, deployment.sealed_trust)  # fails now, by name, if the key is lost
        else:
            deployment_id = uuid.uuid4()
            session.add(
                Deployment(id=deployment_id, sealed_trust=Trust.issue(deployment_id).seal(runtime.sealer))
            )
        caller = identity.enrol(session, user, workspace, token)
        for provider, config in accounts.items():
            existing = session.scalar(
                select(Account).filter_by(workspace_id=caller.workspace_id, provider=provider)
            )
            account = existing or Account(**caller.tenancy, provider=provider)
            account.sealed_config = runtime.sealer.seal(config)
            session.add(account)


def _with_credentials(name: str, account: Mapping[str, Any]) -> Mapping[str, Any]:
    """Only where the account's file exists, since importing a provider takes a while."""
    if "config" in account and Path(account["config"]).exists():
        provider = provider_class(name)
        with contextlib.suppress(DeniedError):  # `check` says what is wrong with the file
            return provider.with_credentials(account) if issubclass(provider, Importing) else account
    return account
