"""Cuts a tree into tar archives whose bytes depend only on names, modes and contents.

The cuts follow from the names, so changing one file changes one small archive, and only that is sent.
"""

import hashlib
import os
import stat
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from skyfleet.client.selection import Entry
from skyfleet.schemas.uploads import Archive

FILES_PER_ARCHIVE = 512
ARCHIVE_BYTES = 16 * 2**20


def group(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    current: list[Entry] = []
    size = 0
    for entry in entries:
        if entry.size >= ARCHIVE_BYTES and current:
            yield current
            current, size = [], 0
        current.append(entry)
        size += entry.size
        if size >= ARCHIVE_BYTES or zlib.crc32(os.fsencode(entry.name)) % FILES_PER_ARCHIVE == 0:
            yield current
            current, size = [], 0
    if current:
        yield current


def pack(entries: Sequence[Entry], into: IO[bytes] | None = None) -> Archive:
    """With no file, only works out what the archive would be."""
    sink = _Sink(into)
    with tarfile.TarFile(fileobj=sink, mode="w", format=tarfile.GNU_FORMAT, copybufsize=2**20) as archive:  # type: ignore[arg-type]
        for entry in entries:
            member = tarfile.TarInfo(entry.name)
            member.mode = entry.status.st_mode & 0o777
            if stat.S_ISREG(entry.status.st_mode):
                with entry.path.open("rb") as content:
                    member.size = os.fstat(content.fileno()).st_size
                    archive.addfile(member, content)
                continue
            if stat.S_ISLNK(entry.status.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(entry.path)  # noqa: PTH115 - Path would respell it
            else:
                member.type = tarfile.DIRTYPE
            archive.addfile(member)
    return Archive(digest=sink.hash.hexdigest(), size=sink.tell())


class _Sink:
    def __init__(self, file: IO[bytes] | None) -> None:
        self._file = file
        self._size = 0
        self.hash = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self.hash.update(data)
        self._size += len(data)
        if self._file:
            self._file.write(data)

    def tell(self) -> int:
        return self._size
