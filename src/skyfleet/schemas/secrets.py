"""Stored secrets. No reply holds a value."""

from datetime import datetime
from enum import StrEnum

from skyfleet.schemas.common import Reply
from skyfleet.task.fields import Model, Secret


class SecretScope(StrEnum):
    """In the order in which a bare name is looked for."""

    PERSONAL = "personal"
    WORKSPACE = "workspace"
    GLOBAL = "global"


class SecretValue(Model):
    value: Secret


class SecretEntry(Reply):
    name: str
    scope: SecretScope
    set_by: str
    set_at: datetime
