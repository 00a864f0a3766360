"""Getting a token through the server's identity provider, in a browser here or on another machine."""

import contextlib
import http.server
import secrets
import time
import webbrowser
from collections.abc import Callable
from urllib.parse import parse_qs, urlencode, urlsplit

from skyfleet.client.api import Client
from skyfleet.client.server import Server
from skyfleet.errors import SkyfleetError
from skyfleet.schemas.identity import IssuedToken, challenge_of

PATIENCE_SECONDS = 600


class _Callback(http.server.BaseHTTPRequestHandler):
    server: "_Listener"
    # A browser may open a spare connection, and send nothing on it.
    timeout = 2

    def do_GET(self) -> None:
        [self.server.code, *_] = parse_qs(urlsplit(self.path).query).get("code", [""])
        self.send_response(200 if self.server.code else 404)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"You can close this page, and go back to the terminal.\n")

    def log_message(self, *_: object) -> None:
        """The line would show the code."""


class _Listener(http.server.HTTPServer):
    code = ""
    timeout = 1


def token_from_browser(endpoint: str, say: Callable[[str], None], no_browser: bool) -> str:
    client, verifier = Client(Server(endpoint, "", is_standalone=False)), secrets.token_urlsafe(32)
    client.require_login_page()
    page = f"{endpoint}/v1/login?{urlencode({'challenge': challenge_of(verifier)})}"
    code = (not no_browser and _code_sent_here(page, say)) or _code_pasted(page, say)
    issued = client.send("POST", "/v1/login/token", {"code": code, "verifier": verifier})
    return IssuedToken.model_validate_json(issued).token


def _code_sent_here(page: str, say: Callable[[str], None]) -> str | None:
    """None if there is no browser."""
    with _Listener(("127.0.0.1", 0), _Callback) as listener:
        if not webbrowser.open(page := f"{page}&port={listener.server_address[1]}"):
            return None
        say(f"Log in at the page that has opened in your browser:\n  {page}")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not listener.code:
            if time.monotonic() > deadline:
                raise SkyfleetError(
                    "The login was not finished. If the browser is elsewhere, add --no-browser."
                )
            listener.handle_request()
        return listener.code


def _code_pasted(page: str, say: Callable[[str], None]) -> str:
    say(f"Log in at this page, in any browser:\n  {page}\nThen paste the code that it shows:")
    with contextlib.suppress(EOFError):
        return input().strip()
    raise SkyfleetError("No code was given. Where nobody can type, use a token: --token.")
