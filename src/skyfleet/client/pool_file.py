"""Reads SkyPilot's `ssh_node_pools.yaml`, and the keys that it names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from skyfleet.config.files import first_present
from skyfleet.errors import InvalidError
from skyfleet.schemas.pools import PoolsUpRequest
from skyfleet.standalone.home import Home
from skyfleet.task.document import Document, read_documents
from skyfleet.task.explain import explain
from skyfleet.task.fields import suggest
from skyfleet.task.problems import KeyPath, TaskError

SKYPILOTS = Path("~/.sky/ssh_node_pools.yaml")
MAX_KEY_BYTES = 32_768


def usual_file() -> Path:
    return first_present([Home.from_environment().path / SKYPILOTS.name]) or SKYPILOTS.expanduser()


def read_pools(path: Path, only: str | None, warn: Callable[[str], None]) -> PoolsUpRequest:
    documents = read_documents(path)
    if len(documents) != 1 or not isinstance(documents[0].data, dict) or not documents[0].data:
        raise InvalidError(f"{path} must hold one mapping, from each pool's name to its hosts.")
    [document] = documents
    pools = {str(name): pool for name, pool in document.data.items()}
    if only and only not in pools:
        raise InvalidError(f"{path} has no pool {only}; {suggest(only, pools, 'it has')}")
    wanted = {name: _as_sent(pools[name], (name,), document, warn) for name in ([only] if only else pools)}
    try:
        return PoolsUpRequest.model_validate({"pools": wanted})
    except ValidationError as error:
        explained = [explain(PoolsUpRequest, details) for details in error.errors()]
        raise TaskError(
            [document.problem(key[1:], why.replace("private_key", "identity_file")) for key, why in explained]
        ) from None


def _as_sent(section: Any, at: KeyPath, document: Document, warn: Callable[[str], None]) -> Any:
    """A pool or a host."""
    if not isinstance(section, dict):
        return section
    sent = {key: value for key, value in section.items() if value not in (None, "")}
    if sent.pop("password", None):
        warn(
            str(
                document.problem(
                    (*at, "password"), "is for sudo, which Skyfleet does not use; it is not sent"
                )
            )
        )
    if (named := sent.pop("identity_file", None)) is not None:
        try:
            with Path(str(named)).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
                sent["private_key"] = file.read(MAX_KEY_BYTES)
        except (OSError, RuntimeError, ValueError) as error:
            problem = f"{named} cannot be read: {getattr(error, 'strerror', error)}"
            raise TaskError([document.problem((*at, "identity_file"), problem)]) from None
        if "PRIVATE KEY" not in sent["private_key"]:
            raise TaskError([document.problem((*at, "identity_file"), f"{named} holds no private key")])
    if isinstance(hosts := sent.get("hosts"), list):
        sent["hosts"] = [_as_sent(host, (*at, "hosts", n), document, warn) for n, host in enumerate(hosts)]
    return sent
