"""Keeps uploaded archives on the node and unpacks them into mounts.

No link is ever followed while unpacking: a link in the way is replaced. So neither an archive nor a
link that an earlier job left can steer a write outside the mount.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import stat
import subprocess
import tarfile
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from skyfleet_agent import surroundings
from skyfleet_agent.layout import Layout
from skyfleet_proto.agent_pb2 import ArchiveChunk, Mount
from skyfleet_proto.conventions import CHUNK_BYTES

UNUSED_ARCHIVE_SECONDS = 3600
SUDO_SECONDS = 30
_KERNEL_FOLDERS = (Path("/proc"), Path("/sys"))


class MountError(Exception):
    """The mount cannot be made as asked; trying again would not help."""


@functools.cache
def can_have_private_root() -> bool:
    probe = subprocess.run([*surroundings.PYTHON, "skyfleet_agent.private_root"], capture_output=True)
    return probe.returncode == 0


class Files:
    def __init__(self, layout: Layout, private_root: bool) -> None:
        self._layout = layout
        self._private_root = private_root
        self._unpacking = threading.Lock()

    def missing(self, mounts: Iterable[Mount]) -> list[str]:
        digests = dict.fromkeys(digest for mount in mounts for digest in mount.archives)
        return [digest for digest in digests if not self.archive(digest).exists()]

    async def receive(self, chunks: AsyncIterator[ArchiveChunk]) -> None:
        received = hashlib.sha256()
        digest = ""
        with _staged(self._layout.archives) as (file, staged):
            async for chunk in chunks:
                digest = chunk.digest
                received.update(chunk.data)
                file.write(chunk.data)
            if received.hexdigest() != digest:
                raise MountError(f"archive {digest} was damaged on its way to the node")
            file.flush()
            staged.replace(self.archive(digest))

    def chunks(self, digest: str) -> Iterator[ArchiveChunk]:
        with self.archive(digest).open("rb") as archive:
            while data := archive.read(CHUNK_BYTES):
                yield ArchiveChunk(digest=digest, data=data)

    def unpack(self, mounts: Iterable[Mount]) -> None:
        with self._unpacking:
            for mount in mounts:
                try:
                    self._unpack(mount)
                except (OSError, tarfile.TarError) as error:
                    raise MountError(f"could not write {mount.path}: {error}") from error
            for archive in self._layout.archives.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    if archive.stat().st_mtime < time.time() - UNUSED_ARCHIVE_SECONDS:
                        archive.unlink()

    def make_room(self, named: str, is_file: bool) -> Path:
        """Returns where the agent finds what jobs will see at that path."""
        with self._unpacking:
            base, path = self._locate(Mount(path=named, is_file=is_file))
            _Tree(base, self._attached()).make_folder(path.parent if is_file else path)
        return base / path

    def count_as_attached(self, place: Path) -> None:
        """A volume or a bucket is there. An upload of a folder around it must not write into it."""
        with self._unpacking, _staged(self._layout.state) as (file, staged):
            file.write(json.dumps(sorted(map(str, {*self._attached(), place}))).encode())
            file.flush()
            staged.replace(self._layout.attached)

    def _attached(self) -> set[Path]:
        listed = self._layout.attached
        return set(map(Path, json.loads(listed.read_bytes()))) if listed.exists() else set()

    def path_of(self, named: str) -> Path:
        """The same for a folder, without touching it."""
        if not named.startswith("/"):
            return self._layout.home / named.removeprefix("~/")
        real = Path(named).parent.resolve() / Path(named).name
        return self._layout.private_root / real.relative_to("/") if self._private_root else real

    def archive(self, digest: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise MountError(f"{digest!r} is not a SHA-256 digest")
        return self._layout.archives / digest

    def _unpack(self, mount: Mount) -> None:
        base, path = self._locate(mount)
        tree = _Tree(base, attached := self._attached())
        inside = {place for place in attached if base / path in place.parents}
        tree.make_folder(path.parent if mount.is_file else path)
        for digest in mount.archives:
            self.archive(digest).touch()
            with tarfile.open(self.archive(digest), "r:") as archive:
                for member in archive:
                    target = path if mount.is_file else path / _relative(member.name)
                    if not any((base / target).is_relative_to(place) for place in inside):
                        tree.write(target, member, archive)

    def _locate(self, mount: Mount) -> tuple[Path, PurePosixPath]:
        """The folder that a mount may not leave, and the mount's path within it."""
        path = mount.path
        if not path.startswith("/"):
            return self._layout.home, _relative(path.removeprefix("~").lstrip("/"))
        # The machine's own links count: /bin is /usr/bin for the job too.
        named = Path("/", _relative(path.lstrip("/")))
        real = named.parent.resolve() / named.name
        if not self._private_root:
            real = self._made_writable(real, mount.is_file)
            return real.parent, PurePosixPath(real.name)
        if not can_have_private_root():
            raise MountError(
                f"this system gives no private mount namespaces, so writing {path} would change the "
                f"machine's own files; mount it at ~{path} instead"
            )
        if any(real.is_relative_to(folder) for folder in _KERNEL_FOLDERS):
            raise MountError(f"{path} belongs to the kernel; mount somewhere else")
        node = self._layout.state.resolve().parent
        if node.is_relative_to(real) or real.is_relative_to(node):
            raise MountError(f"a mount at {path} would hide the node's own folder; use a path under ~")
        with _staged(self._layout.state) as (file, staged):
            file.write(json.dumps(sorted({*self._layout.mounted_privately(), str(real)})).encode())
            file.flush()
            staged.replace(self._layout.private_mounts)
        self._layout.private_root.mkdir(exist_ok=True)
        return self._layout.private_root, PurePosixPath(real.relative_to("/"))

    def _made_writable(self, path: Path, is_file: bool) -> Path:
        """Where the path is root's, sudo gives us the folder, or links the file to one of ours."""
        nearest = next(folder for folder in (path, *path.parents)[is_file:] if folder.is_dir())
        if os.access(nearest, os.W_OK):
            path.parent.mkdir(parents=True, exist_ok=True)
            return path
        if not is_file:
            _as_root(path, "install", "-d", "-o", str(os.getuid()), "-g", str(os.getgid()), path)
            return path
        ours = self._layout.private_root / path.relative_to("/")
        _as_root(path, "mkdir", "-p", path.parent)
        _as_root(path, "ln", "-sfT", ours, path)
        ours.parent.mkdir(parents=True, exist_ok=True)
        return ours


def _as_root(path: Path, *command: str | Path) -> None:
    try:
        subprocess.run(["sudo", "-n", *command], capture_output=True, timeout=SUDO_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        raise MountError(
            f"user {os.getuid()} cannot write {path}, even with sudo; mount it under ~ instead"
        ) from None


class _Tree:
    def __init__(self, base: Path, attached: set[Path]) -> None:
        self._base, self._attached = base, attached
        self._real_folders = {PurePosixPath()}

    def make_folder(self, path: PurePosixPath) -> None:
        if path in self._real_folders:
            return
        self.make_folder(path.parent)
        target = self._base / path
        if (target.is_symlink() or target.is_file()) and target not in self._attached:
            target.unlink()
        target.mkdir(parents=True, exist_ok=True)
        self._real_folders.add(path)

    def write(self, path: PurePosixPath, member: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        target = self._base / path
        if member.isdir():
            self.make_folder(path)
            target.chmod(member.mode & 0o777 | 0o700)  # the owner must be able to sync it again
            return
        self.make_folder(path.parent)
        if target.is_dir() and not target.is_symlink():
            if any(target.iterdir()):
                raise MountError(
                    f"{path} is a folder on the node, but not in the upload; remove it there with exec"
                )
            target.rmdir()
        if member.issym():
            target.unlink(missing_ok=True)
            target.symlink_to(member.linkname)
        elif member.isfile() and (content := archive.extractfile(member)):
            _write_file(target, content, member)
        else:
            raise MountError(f"{member.name} is not a file, a folder or a symbolic link")


def _write_file(target: Path, content: IO[bytes], member: tarfile.TarInfo) -> None:
    """Replaces the file in one move, and leaves it alone, time included, if it has not changed."""
    if not _already_holds(target, content, member.size):
        content.seek(0)
        with _staged(target.parent) as (file, staged):
            shutil.copyfileobj(content, file)
            file.flush()
            staged.replace(target)
    target.chmod(member.mode & 0o777)


def _already_holds(target: Path, content: IO[bytes], size: int) -> bool:
    try:
        status = target.lstat()
        if not stat.S_ISREG(status.st_mode) or status.st_size != size:
            return False
        with target.open("rb", buffering=0) as present:
            return all(
                present.read(len(data)) == data for data in iter(lambda: content.read(CHUNK_BYTES), b"")
            )
    except OSError:
        return False


@contextlib.contextmanager
def _staged(folder: Path) -> Iterator[tuple[IO[bytes], Path]]:
    descriptor, name = tempfile.mkstemp(dir=folder, prefix=".skyfleet-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file, Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


def _relative(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise MountError(f"the path {name!r} leads outside its mount")
    return path
