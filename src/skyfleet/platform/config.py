"""The config that applies to one command: the server's file and its workspace's, under its client's."""

import functools
from collections.abc import Sequence
from uuid import UUID

import structlog
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from skyfleet.config import files, keys
from skyfleet.config.layers import Config
from skyfleet.platform.runtime import Runtime
from skyfleet.store.tables import Workspace

_WORKSPACE = select(Workspace.name, Workspace.config).where(Workspace.id == bindparam("id"))


def server_file(runtime: Runtime) -> files.Loaded:
    """It is read each time, so an edit needs no restart."""
    loaded = files.load_file(files.first_present(runtime.settings.config_files))
    for warning in loaded.warnings:
        _log_once(str(warning))
    return loaded


@functools.lru_cache
def _log_once(problem: str) -> None:
    structlog.get_logger().warning("config_ignored", problem=problem)


def config_for(runtime: Runtime, workspace_id: UUID, client: Sequence[keys.Layer] = ()) -> Config:
    [(name, stored)] = runtime.read(_WORKSPACE, id=workspace_id)
    return Config(server_file(runtime).values, name, client, stored or {})


def config_in(runtime: Runtime, session: Session, workspace_id: UUID) -> Config:
    """For a caller in a transaction, who must not wait for a second connection."""
    name, stored = session.connection().execute(_WORKSPACE, {"id": workspace_id}).one()
    return Config(server_file(runtime).values, name, stored=stored or {})
