"""What a run leaves for the checker: what clients were told, and what the machines themselves show."""

from dataclasses import dataclass, field


@dataclass
class Call:
    """A request, as its client saw it."""

    kind: str
    subject: str
    # None if the server refused it.
    request_id: str | None = None
    # As the server says at the end.
    status: str | None = None
    error: str | None = None
    cluster: str | None = None


@dataclass
class Run:
    """A start of a job's script, by the file that the script itself wrote."""

    began: float
    last_alive: float
    finished: bool


@dataclass
class Attempt:
    """A managed job's, as the server recorded it."""

    cause: str | None
    cluster: str | None


@dataclass
class Work:
    """One job, whose script prints `KEY 1` to `KEY lines` on each node."""

    key: str
    lines: int
    nodes: int = 1
    is_managed: bool = False
    # The server said that the job exists.
    was_accepted: bool = False
    # Its client cancelled it, or stopped or ended its cluster, without waiting for it.
    was_given_up: bool = False
    cluster: str | None = None
    status: str | None = None
    reason: str | None = None
    attempts: list[Attempt] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    # For each attempt, each stream as it is stored.
    stored_logs: list[list[str]] = field(default_factory=list)
    # Each stream as a client heard it during the faults.
    followed_logs: list[str] = field(default_factory=list)


@dataclass
class Served:
    """A service that was started and updated. Its replicas answer with a word for the service and version."""

    words: list[str]
    # During the faults, and then from each balancer once it was said to be rolled out.
    answers: list[str] = field(default_factory=list)
    last_answers: list[str] = field(default_factory=list)


@dataclass
class History:
    node_quota: int
    faults: list[tuple[float, str]] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    served: list[Served] = field(default_factory=list)
    # The clusters of which a node was killed.
    struck: list[str] = field(default_factory=list)
    # From the provider: the most that ran at once, and what it still has at the end.
    most_nodes: list[str] = field(default_factory=list)
    machines_left: list[str] = field(default_factory=list)
    # Those that the server filed for itself, too.
    unfinished_requests: list[str] = field(default_factory=list)
    client_troubles: list[str] = field(default_factory=list)
