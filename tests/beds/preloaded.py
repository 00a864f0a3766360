"""What `forking` imports once."""

import gc
import importlib
from importlib.metadata import entry_points

from pydantic import BaseModel
from sqlalchemy.orm import configure_mappers

from skyfleet.cli.main import COMMANDS

_LAZY = """skyfleet.client.uploading skyfleet.cli.plan skyfleet.platform.bootstrap tests.beds.forking httpcore
    psycopg sqlalchemy.dialects.postgresql.psycopg celery.apps.worker kombu.transport.redis
    skyfleet.cli.managed.launch skyfleet.cli.managed.queue skyfleet.cli.managed.logs
    skyfleet.cli.managed.control skyfleet.cli.managed.pool boto3 anyio._backends._asyncio"""


def _build(model):
    for subclass in model.__subclasses__():
        if subclass.__module__.startswith("skyfleet"):
            subclass.model_rebuild()
        _build(subclass)


for _name in [*(f"skyfleet.cli.{module}" for module, _ in COMMANDS.values()), *_LAZY.split()]:
    importlib.import_module(_name)
for _group in ("skyfleet.services", "skyfleet.providers"):
    for _entry_point in entry_points(group=_group):
        _entry_point.load()
configure_mappers()
_build(BaseModel)
gc.freeze()
