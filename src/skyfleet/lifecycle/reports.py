"""What the provider and the agents say about a cluster."""

from datetime import datetime
from enum import StrEnum
from uuid import UUID

from pydantic import BaseModel


class NodeState(StrEnum):
    BOOTING = "booting"
    RUNNING = "running"
    STOPPED = "stopped"
    # The node exists, and the provider could not tell more.
    UNKNOWN = "unknown"


class Node(BaseModel, frozen=True):
    """A machine that exists. One that is gone is not listed."""

    id: str
    attempt_id: UUID
    index: int
    state: NodeState
    ip: str = ""
    agent_port: int = 0
    gpus: tuple[str, ...] = ()
    # It was not stopped from outside, so its autostop fired.
    powered_itself_off: bool = False
    detail: str = ""


class AgentReport(BaseModel, frozen=True):
    # Empty, unless the head cannot be used: then why.
    fault: str = ""
    silent_nodes: tuple[int, ...] = ()
    idle_since: datetime | None = None


HEAD_SILENT = AgentReport(fault="the agent on the head node is silent")
