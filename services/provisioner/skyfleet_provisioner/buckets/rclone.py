"""What the server itself does to a bucket."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from skyfleet.errors import TransientError
from skyfleet.lifecycle.reports import as_text
from skyfleet.platform.runtime import Runtime
from skyfleet.providers.errors import DeniedError
from skyfleet.task.buckets import BucketUrl
from skyfleet_proto.conventions import BUCKET_MARKER
from skyfleet_provisioner.buckets.secrets import Options

CALL_SECONDS, UPLOAD_SECONDS = 30, 3600
# rclone's exit statuses for a folder and a file that are not there.
_ABSENT = (3, 4)
_REFUSAL = re.compile(r"(StatusCode:|Error|RESPONSE) 4(?!08|29)\d\d")


class SlowError(TransientError):
    """What it has done so far stays done."""


class Bucket:
    def __init__(self, runtime: Runtime, url: BucketUrl, options: Options) -> None:
        self._program, self._url, self._root = runtime.bundles.rclone(), url, f"bucket:{url.name}"
        region = options.get("region", "us-east-1")
        is_placed = options.get("provider") == "AWS" and region != "us-east-1"
        self._options = ({"location_constraint": region} if is_placed else {}) | options

    def top_names(self) -> list[str] | None:
        """None if there is no such bucket."""
        try:
            listed = self._run("listed", "lsf", self._root)
        except SlowError:
            return ["..."]  # it is large
        return None if listed is None else listed.splitlines()

    def create(self) -> None:
        self._run("created", "mkdir", self._root)

    def marker(self) -> str | None:
        return self._run("read", "cat", "--count=64", f"{self._root}/{BUCKET_MARKER}") or None

    def mark(self, text: str) -> None:
        self._run("written to", "rcat", f"{self._root}/{BUCKET_MARKER}", given=text)

    def upload(self, folder: Path) -> None:
        flags = [
            "--checksum",
            "--skip-links",
            "--no-traverse",
            "--transfers=16",
            f"--exclude=/{BUCKET_MARKER}",
        ]
        self._run("written to", "copy", *flags, str(folder), self._root, seconds=UPLOAD_SECONDS)

    def delete(self) -> None:
        """The marker goes last, so that a deletion that is cut short can go on."""
        self._run("emptied", "delete", "--checkers=32", f"--exclude=/{BUCKET_MARKER}", self._root)
        self._run("deleted", "purge", self._root)

    def _run(self, done: str, *words: str, given: str = "", seconds: float = CALL_SECONDS) -> str | None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RCLONE_")}
        if self._options.get("env_auth") != "true":
            environment = {name: value for name, value in environment.items() if not name.startswith("AWS_")}
        with tempfile.NamedTemporaryFile("w") as config:
            config.write(
                "".join(["[bucket]\n", *(f"{key} = {value}\n" for key, value in self._options.items())])
            )
            config.flush()
            quick = ["--retries=1", "--low-level-retries=2", "--contimeout=5s"]
            try:
                ran = subprocess.run(
                    [self._program, f"--config={config.name}", *quick, *words],
                    input=given,
                    env=environment,
                    capture_output=True,
                    errors="replace",
                    timeout=seconds,
                )
            except subprocess.TimeoutExpired:
                raise SlowError(f"{self._url} was not {done} in {seconds} s") from None
        if ran.returncode in _ABSENT and done in ("listed", "read", "emptied", "deleted"):
            return None
        if ran.returncode:
            why = as_text(re.sub(r"^[\d/]+ [\d:]+ \w+ ?: ", "", ran.stderr.strip().rpartition("\n")[2]))
            kind = DeniedError if _REFUSAL.search(ran.stderr) or "CRITICAL" in ran.stderr else TransientError
            raise kind(f"{self._url} cannot be {done}: {why}")
        return ran.stdout
