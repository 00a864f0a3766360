"""Which server to talk to: the one that the environment names, or this user's standalone fleet."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from skyfleet.config import files
from skyfleet.errors import SkyfleetError
from skyfleet.standalone import launcher
from skyfleet.standalone.home import Home


@dataclass(frozen=True)
class Server:
    endpoint: str
    token: str = field(repr=False)
    is_standalone: bool


def remote_endpoint() -> str | None:
    return os.environ.get("SKYFLEET_ENDPOINT", "").strip() or _configured("endpoint") or None


def _configured(key: str) -> str:
    """Only from the user's own config: SkyPilot's names its own server, and a project's may be anyone's."""
    own = files.first_present([Home.from_environment().config])
    return str(files.load_file(own).values.get("api_server", {}).get(key, ""))


def find_server(say: Callable[[str], None]) -> Server:
    """Starts the standalone fleet if need be, reporting through `say`."""
    if (endpoint := remote_endpoint()) is None:
        return standalone_server(Home.from_environment(), say)
    if not _is_http_url(endpoint):
        raise SkyfleetError(f"The endpoint must look like https://host:port, and is {endpoint!r}.")
    token = os.environ.get("SKYFLEET_TOKEN", "").strip()
    if not token and endpoint == _configured("endpoint"):
        token = _configured("service_account_token")
    if not (token.isascii() and token.isprintable()):
        raise SkyfleetError("SKYFLEET_TOKEN has a character that no token has; was it pasted with quotes?")
    if not token:
        raise SkyfleetError("An endpoint is set, so SKYFLEET_TOKEN must hold a token for that server.")
    return Server(endpoint, token, is_standalone=False)


def standalone_server(home: Home, say: Callable[[str], None]) -> Server:
    running = launcher.ensure_running(home, say)
    return Server(running.endpoint, home.credentials().token, is_standalone=True)


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
