"""Which server to talk to: the one that the environment names, or this user's standalone fleet."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

import skyfleet
from skyfleet.client import saved
from skyfleet.config import files
from skyfleet.errors import SkyfleetError
from skyfleet.schemas.common import VERSION_HEADER, WORKSPACE_HEADER
from skyfleet.standalone import launcher
from skyfleet.standalone.home import Home
from skyfleet.tracing import traceparent


@dataclass(frozen=True)
class Server:
    endpoint: str
    token: str = field(repr=False)
    is_standalone: bool
    # None for the one that the user joined first.
    workspace: str | None = None

    @property
    def key(self) -> str:
        """A standalone fleet's port may change."""
        return "standalone" if self.is_standalone else self.endpoint

    @property
    def headers(self) -> dict[str, str]:
        given = {
            "Authorization": self.token and f"Bearer {self.token}",
            WORKSPACE_HEADER: quote(self.workspace or "", errors="replace"),
            VERSION_HEADER: skyfleet.__version__,
            "traceparent": traceparent(),
        }
        return {name: value for name, value in given.items() if value}


def remote_endpoint() -> str | None:
    named = os.environ.get("SKYFLEET_ENDPOINT", "").strip()
    return named or saved.load().endpoint or _configured("endpoint") or None


def _configured(key: str) -> str:
    """Only from the user's own config: SkyPilot's names its own server, and a project's may be anyone's."""
    own = files.first_present([Home.from_environment().config])
    return str(files.load_file(own).values.get("api_server", {}).get(key, ""))


def find_server(say: Callable[[str], None]) -> Server:
    """Starts the standalone fleet if need be, reporting through `say`."""
    if (endpoint := remote_endpoint()) is None:
        return standalone_server(Home.from_environment(), say)
    endpoint = checked_endpoint(endpoint)
    token = os.environ.get("SKYFLEET_TOKEN", "").strip() or saved.load().tokens.get(endpoint)
    if not token and endpoint == _configured("endpoint").rstrip("/"):
        token = _configured("service_account_token")
    if not token:
        raise SkyfleetError(
            f"There is no token for {endpoint}. Run 'skyfleet api login', or set SKYFLEET_TOKEN."
        )
    return Server(endpoint, checked_token(token, "SKYFLEET_TOKEN"), is_standalone=False)


def checked_endpoint(endpoint: str) -> str:
    if not _is_http_url(endpoint):
        raise SkyfleetError(f"The endpoint must look like https://host:port, and is {endpoint!r}.")
    return endpoint.rstrip("/").removesuffix("/v1")


def checked_token(token: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise SkyfleetError(
            f"{source} is empty or has a character that no token has; was it pasted with quotes?"
        )
    return token


def standalone_server(home: Home, say: Callable[[str], None]) -> Server:
    running = launcher.ensure_running(home, say)
    return Server(running.endpoint, home.credentials().token, is_standalone=True)


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
