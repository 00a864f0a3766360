"""The `ssh` section of the config, as it applies to one pool."""

from typing import Literal

from pydantic import Field

from skyfleet.providers.sections import ProviderSettings
from skyfleet.task.fields import Word

SSH = "ssh"


class Settings(ProviderSettings):
    name = SSH
    refused = ("pod_config",)

    allowed_node_pools: list[Word] | Literal["all"] = "all"
    # Seconds that a host may be out of reach before the nodes on it count as lost.
    lost_after: float = Field(600, ge=0)
