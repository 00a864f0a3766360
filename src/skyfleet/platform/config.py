"""The config that applies to one command: the server's file, under what its client sent."""

import functools
from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import select

from skyfleet.config import files, keys
from skyfleet.config.layers import Config
from skyfleet.errors import InvalidError
from skyfleet.platform.runtime import Runtime
from skyfleet.store.tables import Workspace


def server_file(runtime: Runtime) -> files.Loaded:
    """It is read each time, so an edit needs no restart."""
    return files.load_file(files.first_present(runtime.settings.config_files))


def config_for(runtime: Runtime, workspace_id: UUID, client: Sequence[keys.Layer] = ()) -> Config:
    return Config(server_file(runtime).values, _name_of(runtime, workspace_id), client)


def refuse_admin_policy(runtime: Runtime) -> None:
    """Running without a policy that the admin has set would let through what it forbids."""
    loaded = server_file(runtime)
    if "admin_policy" in loaded.values:
        raise InvalidError(str(loaded.document.problem(("admin_policy",), keys.NO_ADMIN_POLICY)))


@functools.lru_cache(maxsize=1024)
def _name_of(runtime: Runtime, workspace_id: UUID) -> str:
    return str(runtime.read(select(Workspace.name).filter_by(id=workspace_id))[0].name)
