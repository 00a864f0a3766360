"""What machines have cost."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from skyfleet.schemas.common import Reply

Grouping = Literal["cluster", "job", "user", "label"]
MAX_DAYS = 36_500


class Cost(Reply):
    """Of one cluster, managed job, user or label, within the days asked for."""

    name: str = Field(description="A label's is KEY=VALUE.")
    job_id: int | None = None
    user: str | None = None
    status: str | None = None
    infra: str | None = None
    resources: str | None = None
    started_at: datetime
    node_hours: float
    hourly_cost: float = Field(description="US dollars an hour, of the nodes that still run.")
    total_cost: float = Field(description="US dollars, at the price when each node was launched.")
