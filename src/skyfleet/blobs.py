"""Immutable blobs: uploads and log segments."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, Protocol
from uuid import UUID


class BlobStore(Protocol):
    def prepare(self) -> None:
        """Makes the folder or the bucket if need be."""

    def put(self, key: str, content: IO[bytes]) -> None:
        """Durable on return, and never seen in part."""

    def open(self, key: str) -> IO[bytes]:
        """Raises FileNotFoundError."""

    def written_before(self, prefix: str, moment: datetime) -> Iterator[str]:
        """The keys under a prefix that ends in a slash."""

    def delete(self, keys: Iterable[str]) -> None: ...

    def delete_under(self, prefix: str) -> None: ...


def upload_key(workspace_id: UUID, digest: str) -> str:
    return f"uploads/{workspace_id}/{digest}"


def logs_prefix(workspace_id: UUID, job_id: UUID) -> str:
    return f"logs/{workspace_id}/{job_id}/"


def segment_key(workspace_id: UUID, job_id: UUID, stream: str, offset: int, size: int) -> str:
    # With the size in it, a stale owner that cuts the stream elsewhere cannot replace an indexed blob.
    return f"{logs_prefix(workspace_id, job_id)}{stream}/{offset:015d}+{size}"


class FolderBlobStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def prepare(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def put(self, key: str, content: IO[bytes]) -> None:
        path = self._folder / key
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, staged = tempfile.mkstemp(dir=path.parent, prefix=".")
        try:
            with os.fdopen(descriptor, "wb") as file:
                shutil.copyfileobj(content, file)
                file.flush()
                os.fsync(descriptor)
            Path(staged).replace(path)
        finally:
            Path(staged).unlink(missing_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def open(self, key: str) -> IO[bytes]:
        return (self._folder / key).open("rb")

    def written_before(self, prefix: str, moment: datetime) -> Iterator[str]:
        for path in (self._folder / prefix).rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                if path.is_file() and path.stat().st_mtime < moment.timestamp():
                    yield str(path.relative_to(self._folder))

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self._folder / key).unlink(missing_ok=True)

    def delete_under(self, prefix: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._folder / prefix)
