"""What is recorded of each launch, since a listing may not show its instances for minutes."""

from uuid import UUID

from pydantic import BaseModel

from skyfleet.providers.aws.sessions import Object
from skyfleet.providers.errors import DeniedError
from skyfleet.providers.protocol import ProviderContext
from skyfleet.providers.records import Shelf


class Launch(BaseModel):
    num_nodes: int
    gpus: int
    # Unix time, of the last RunInstances or its answer.
    asked_at: float
    # In node order.
    instance_ids: list[str] = []
    is_reached: bool = False
    # Its agents have started once. After that, each boot starts them.
    is_ready: bool = False
    progress: str = ""
    failure: str = ""
    is_ending: bool = False
    # Unix times: of the last StartInstances, and roughly of the last listing that had its instances.
    started_at: float = 0
    seen_at: float = 0
    # How long a node keeps results that the server lacks, before its autodown fires.
    grace_seconds: float = 0
    ends_at_power_off: bool
    # None if the admin's group is used, which is never changed.
    own_group_id: str | None
    has_role: bool
    lends_credentials: bool


class Particulars(BaseModel):
    """Apart, since every listing reads every launch."""

    # Exactly as first sent: a repeated token with any other is refused.
    parameters: Object
    private_key: str


class Launches:
    def __init__(self, context: ProviderContext) -> None:
        scope = context.scope
        self.states = Shelf(context.records, Launch, f"launch/{scope}/", scope=scope)
        self.particulars = Shelf(context.records, Particulars, f"particulars/{scope}/", scope=scope)

    def particulars_of(self, attempt_id: UUID) -> Particulars:
        if found := self.particulars.get(attempt_id.hex):
            return found
        raise DeniedError("The server has no record of this launch.")
