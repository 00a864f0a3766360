"""Makes a database ready to serve. Safe to run at every start."""

import uuid
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from skyfleet.errors import TransientError
from skyfleet.placement.choice import LOCAL
from skyfleet.platform.runtime import Runtime
from skyfleet.platform.trust import Trust
from skyfleet.store import identity
from skyfleet.store.migrations.migrate import migrate
from skyfleet.store.tables import Account, Deployment


def bootstrap(runtime: Runtime, user: str, workspace: str, token: str, local_folder: Path | None) -> None:
    try:
        runtime.engine.connect().close()
    except OperationalError as error:
        raise TransientError(f"Cannot reach the database: {error.orig}") from None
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
        if local_folder:
            existing = session.scalar(
                select(Account).filter_by(workspace_id=caller.workspace_id, provider=LOCAL)
            )
            account = existing or Account(**caller.tenancy, provider=LOCAL)
            account.sealed_config = runtime.sealer.seal({"folder": str(local_folder.resolve())})
            session.add(account)
