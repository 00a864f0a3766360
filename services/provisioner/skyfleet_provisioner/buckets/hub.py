"""`hf://` sources: one commit of a Hugging Face repository, as files that rclone fetches over HTTP."""

import os
import re
from urllib.parse import quote, unquote

import httpx

from skyfleet.errors import InvalidError, TooLargeError, TransientError
from skyfleet.providers.errors import DeniedError
from skyfleet.task.buckets import BucketUrl
from skyfleet_proto import agent_pb2 as pb

# Their names go to the node in one message.
MAX_NAME_BYTES = 3 * 2**20
_SOURCE = re.compile(
    r"(?:(?P<kind>models|datasets|spaces|buckets)/)?(?P<repository>[\w.-]+(?:/[\w.-]+)?)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.+))?"
)


def source_of(url: BucketUrl, endpoint: str | None, token: str | None) -> pb.Bucket:
    parts = _SOURCE.fullmatch(url.remote_path)
    if parts is None or parts["kind"] == "buckets":
        raise InvalidError(
            f"{url} must name a repository: hf://[datasets/|spaces/]OWNER/NAME[@REVISION][/PATH]."
        )
    endpoint = (endpoint or os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    kind, path = parts["kind"] or "models", parts["path"] or ""
    revision = quote(unquote(parts["revision"] or "main"), safe="")
    if token and not re.fullmatch(r"[\w.~+/=-]+", token := token.strip(), re.ASCII):
        raise InvalidError("HF_TOKEN has characters that no token has.")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        asked = f"{endpoint}/api/{kind}/{parts['repository']}/revision/{revision}"
        reply = httpx.get(asked, headers=headers, follow_redirects=True, timeout=30)
        if reply.is_client_error and reply.status_code != httpx.codes.TOO_MANY_REQUESTS:
            raise DeniedError(
                f"{url} does not exist, or needs a token that may read it: pass --secret HF_TOKEN."
            )
        listing = reply.raise_for_status().json()
        commit, names = listing["sha"], [each["rfilename"] for each in listing["siblings"]]
    except (httpx.HTTPError, ValueError, KeyError) as error:
        raise TransientError(f"{url} cannot be listed ({type(error).__name__})") from None
    prefix = f"{path}/" * bool(path)
    files = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    if not files and path not in names:
        raise InvalidError(f"There is nothing at {url}.")
    if sum(map(len, files)) > MAX_NAME_BYTES:
        raise TooLargeError(f"{url} has too many files, at {len(files):,}; name a folder within it.")
    repository = f"{kind}/{parts['repository']}".removeprefix("models/")
    remote = {"type": "http", "url": f"{endpoint}/{repository}/resolve/{commit}/"}
    remote |= {"headers": f"Authorization,{headers['Authorization']}"} if token else {}
    return pb.Bucket(url=str(url), mode=pb.Bucket.COPY, remote=remote, remote_path=path, files=files)
