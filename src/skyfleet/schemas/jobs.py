from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import ConfigDict, Field

from skyfleet.schemas.common import Reply

MAX_JOB_ID = 2**31 - 1
# A tenant controls their agent, and this name ends up in blob keys and file names.
STREAM_NAME = r"^(setup|\d{1,4})-(head|worker\d{1,4})$"

JobId = Annotated[int, Field(ge=1, le=MAX_JOB_ID)]


class JobStatus(StrEnum):
    INIT = "INIT"
    PENDING = "PENDING"
    SETTING_UP = "SETTING_UP"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    FAILED_SETUP = "FAILED_SETUP"
    FAILED_DRIVER = "FAILED_DRIVER"
    CANCELLED = "CANCELLED"

    @property
    def is_final(self) -> bool:
        return self not in UNFINISHED_JOB_STATUSES

    def is_terminal(self) -> bool:
        """SkyPilot's name for `is_final`."""
        return self.is_final


UNFINISHED_JOB_STATUSES = (JobStatus.INIT, JobStatus.PENDING, JobStatus.SETTING_UP, JobStatus.RUNNING)


class Job(Reply):
    id: int
    cluster: str
    name: str | None
    user: str
    status: JobStatus
    reason: str | None
    num_nodes: int
    accelerators: dict[str, float]
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    exit_codes: list[int | None] = Field(description="By rank, of the last script that ran; null if unknown.")


class LogChunk(Reply):
    """Bytes of one script on one node, exactly as written but for masked secrets."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    stream: str = Field(pattern=STREAM_NAME)
    label: str
    offset: int
    data: bytes
