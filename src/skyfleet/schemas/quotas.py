"""What a workspace or a user may hold, and what they do."""

from typing import Annotated

from pydantic import AfterValidator, Field

from skyfleet.schemas.common import Reply
from skyfleet.task import accelerators
from skyfleet.task.fields import Count, Model, Text

ANY_GPU = EACH_USER = "*"

Amount = Annotated[float, Field(ge=0, le=1e12)]


def _gpu_type(name: str) -> str:
    if ":" in name:
        raise ValueError("write a type alone, such as H100")
    return name if name == ANY_GPU else accelerators.parse(name)[0]


class Quota(Model):
    """What is left out has no limit."""

    gpus: dict[Annotated[Text, AfterValidator(_gpu_type)], Amount] = Field(
        {}, max_length=100, description=f"By type, and under {ANY_GPU} for all types together."
    )
    nodes: Count | None = None
    hourly_cost: Amount | None = Field(None, description="US dollars an hour.")
    monthly_cost: Amount | None = Field(None, description="US dollars in a calendar month, by UTC.")


class Figures(Reply):
    """A quota's keys, as a reply has them."""

    gpus: dict[str, float] = {}
    nodes: int | None = None
    hourly_cost: float | None = None
    monthly_cost: float | None = None


class Usage(Reply):
    user: str | None = Field(
        description=f"Null for the whole workspace; {EACH_USER} for each user's default."
    )
    used: Figures
    limits: Figures
