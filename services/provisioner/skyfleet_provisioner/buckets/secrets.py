"""Options for rclone from files on the server: the workspace's secrets, and a standalone user's own."""

import configparser
import contextlib
import fnmatch
import json
import os
from pathlib import Path

from skyfleet.providers.errors import DeniedError
from skyfleet.task.buckets import SCHEMES, BucketUrl

Options = dict[str, str]

# Where SkyPilot's instructions put each store's keys and its endpoint, and under which profile.
_PROFILES = {
    "r2": ("r2", "~/.cloudflare/r2.credentials", "~/.cloudflare/r2.config"),
    "nebius": ("nebius", "~/.aws/credentials", "~/.aws/config"),
    "coreweave": ("cw", "~/.coreweave/cw.credentials", "~/.coreweave/cw.config"),
    "vastdata": ("vastdata", "~/.vastdata/vastdata.credentials", "~/.vastdata/vastdata.config"),
}
_R2_ACCOUNT = Path("~/.cloudflare/accountid")
_GOOGLE = "~/.config/gcloud/application_default_credentials.json"


def workspace_secret(path: str | None, url: BucketUrl) -> Options | None:
    """The first section for this bucket, such as [s3://team-*], or else the one for its scheme, [s3]."""
    if not path:
        return None
    if not (file := Path(str(path)).expanduser()).is_file():
        raise DeniedError(f"buckets.secrets_file is {path}, which the server does not have.")
    sections, bucket = _read(file), str(BucketUrl(url.store, url.name, site=url.site))
    matching = [name for name in sections.sections() if fnmatch.fnmatchcase(bucket, name)]
    for name in [*matching, SCHEMES[url.store], url.store]:
        if name in sections:
            return {key: " ".join(value.splitlines()).strip("\"'") for key, value in sections[name].items()}
    return None


def users_own(store: str) -> Options | None:
    if store == "gcs":
        return _google()
    if store not in _PROFILES:
        return None
    profile, *files = _PROFILES[store]
    read = _read(*(Path(file).expanduser() for file in files))
    found = {
        key: value
        for name in (f"profile {profile}", profile)
        if name in read
        for key, value in read[name].items()
    }
    if store == "r2" and _R2_ACCOUNT.expanduser().is_file():
        account = _R2_ACCOUNT.expanduser().read_text(encoding="utf-8-sig").strip()
        found["endpoint_url"] = f"https://{account}.r2.cloudflarestorage.com"
    if not found.keys() >= {"aws_access_key_id", "aws_secret_access_key", "endpoint_url"}:
        return None
    names = ("aws_access_key_id", "aws_secret_access_key", "endpoint_url", "region")
    return {name.removeprefix("aws_").removesuffix("_url"): found[name] for name in names if name in found}


def _google() -> Options | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        found = json.loads(
            Path(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or _GOOGLE).expanduser().read_bytes()
        )
        if found["type"] == "service_account":
            return {"service_account_credentials": json.dumps(found), "project_number": found["project_id"]}
        token = {
            "access_token": "expired",
            "refresh_token": found["refresh_token"],
            "expiry": "2000-01-01T00:00:00Z",
        }
        client = {name: found[name] for name in ("client_id", "client_secret")}
        return client | {"token": json.dumps(token), "project_number": found.get("quota_project_id", "")}
    return None


def _read(*files: Path) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=("#", ";"))
    for file in files:
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):  # its message would quote a secret
            raise DeniedError(f"{file} must be UTF-8, with [sections] of 'key = value' lines.") from None
    return parser
