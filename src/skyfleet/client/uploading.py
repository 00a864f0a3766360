"""Sends a task's workdir and file mounts, leaving out what the server already has."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from skyfleet.client import packing
from skyfleet.client.api import Client
from skyfleet.client.selection import Entry, select
from skyfleet.errors import InvalidError, TooLargeError
from skyfleet.schemas.uploads import MAX_UPLOAD_BYTES, MAX_UPLOAD_FILES, Mount
from skyfleet.standalone.home import Home
from skyfleet.task.model import WORKDIR, Task


@dataclass(frozen=True)
class Uploaded:
    workdir: list[str] | None
    file_mounts: list[Mount]


def upload_files(client: Client, task: Task, say: Callable[[str], None]) -> Uploaded:
    sources = ({WORKDIR: task.workdir} if task.workdir else {}) | task.file_mounts
    try:
        mounts = _upload(
            client, {path: Path(source).expanduser().resolve() for path, source in sources.items()}, say
        )
    except OSError as error:
        what = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        raise InvalidError(f"Cannot upload {what}. Mend that, or list it in .skyignore.") from error
    return Uploaded(mounts[0].archives, mounts[1:]) if task.workdir else Uploaded(None, mounts)


def _upload(client: Client, sources: dict[str, Path], say: Callable[[str], None]) -> list[Mount]:
    budget = _Budget()
    groups = {path: list(packing.group(budget.spend_on(source))) for path, source in sources.items()}
    archives = {path: [packing.pack(entries) for entries in groups[path]] for path in sources}
    every = [pair for path in sources for pair in zip(archives[path], groups[path], strict=True)]
    missing = set(client.missing_archives([archive for archive, _ in every])) if every else set()
    to_send = {archive.digest: (archive, entries) for archive, entries in every if archive.digest in missing}
    if to_send:
        files = sum(len(entries) for _, entries in to_send.values())
        megabytes = sum(archive.size for archive, _ in to_send.values()) / 1e6
        say(f"Uploading {files:,} {'file' if files == 1 else 'files'} ({megabytes:,.1f} MB).")
    # A file may change between hashing and sending, and then what was sent is what counts.
    sent = {digest: _send(client, entries) for digest, (_, entries) in to_send.items()}
    return [
        Mount(
            path=path,
            archives=[sent.get(a.digest, a.digest) for a in archives[path]],
            is_file=source.is_file(),
        )
        for path, source in sources.items()
    ]


def _send(client: Client, entries: list[Entry]) -> str:
    with tempfile.TemporaryFile() as file:
        digest = packing.pack(entries, file).digest
        file.flush()
        client.upload(digest, file)
    return digest


class _Budget:
    """Refuses an upload that is too large while it is being listed, before a byte of it is read."""

    def __init__(self) -> None:
        # It holds the fleet's keys, and every earlier upload.
        self._home = Home.from_environment().path.resolve()
        self._files = 0
        self._bytes = 0

    def spend_on(self, source: Path) -> Iterator[Entry]:
        for entry in (
            [Entry("file", source, source.stat())] if source.is_file() else select(source, self._home)
        ):
            self._files += 1
            self._bytes += entry.size
            if self._files > MAX_UPLOAD_FILES or self._bytes > MAX_UPLOAD_BYTES:
                raise TooLargeError(
                    f"The task's files pass the limit of {MAX_UPLOAD_BYTES // 2**30} GiB or "
                    f"{MAX_UPLOAD_FILES:,} files at {entry.path}. "
                    "List what the task does not need in .skyignore."
                )
            yield entry
