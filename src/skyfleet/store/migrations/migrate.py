from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, func, select, text

from skyfleet.errors import SkyfleetError

# While a migration waits for a table, the running services wait behind it.
LOCK_TIMEOUT = "300ms"


class LaterSchemaError(SkyfleetError):
    pass


def migrate(connection: Connection, revision: str = "head") -> None:
    """In the caller's transaction. Replicas that start together take turns."""
    connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
    connection.execute(select(func.pg_advisory_xact_lock(func.hashtextextended("migrations", 0))))
    connection.execute(select(func.set_config("lock_timeout", LOCK_TIMEOUT, True)))
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    try:
        command.upgrade(config, revision)
    except CommandError as error:
        raise LaterSchemaError(
            f"This database was made by a later Skyfleet; upgrade to use it. ({error})"
        ) from error
