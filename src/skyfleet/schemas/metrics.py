"""What a cluster's nodes are using."""

from datetime import datetime

from pydantic import Field

from skyfleet.schemas.common import Reply


class GpuUse(Reply):
    percent: float
    memory: float = Field(description="GB.")


class Reading(Reply):
    """The mean of the samples from `at` until the next reading."""

    at: datetime
    cpus: float = Field(description="Cores that were busy.")
    memory: float = Field(description="GB.")
    gpus: list[GpuUse] = Field(description="The node's own. Empty where nvidia-smi does not answer.")


class NodeMetrics(Reply):
    node: int
    readings: list[Reading] = Field(description="Oldest first. Empty for a node that does not answer.")
