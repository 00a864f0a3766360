"""Shows a node's absolute mounts to its jobs without writing outside the node's folder.

A mount point such as /data cannot be made without changing the machine, so the job gets a root of its
own: a folder of the node's that holds the mounts, with everything else on the machine bound into it.

Run as a module, this exits 0 if the system allows that.
"""

import ctypes
import os
import sys
from pathlib import Path

CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000
MS_BIND = 0x1000
MS_MOVE = 0x2000
MS_REC = 0x4000
MS_UNBINDABLE = 0x20000
MS_SLAVE = 0x80000

_libc = ctypes.CDLL(None, use_errno=True)


def enter(root: Path, mounts: list[Path]) -> None:
    """Moves this process, which must have a single thread, into the private root."""
    unshare()
    mount(root, root, MS_BIND | MS_REC)
    # Or binding the folder that holds the node would copy the new root into itself.
    mount(None, root, MS_UNBINDABLE)
    _bind_the_rest(Path("/"), root, mounts)
    os.chdir(root)
    mount(Path(), Path("/"), MS_MOVE)
    os.chroot(".")


def _bind_the_rest(folder: Path, mirror: Path, mounts: list[Path]) -> None:
    for entry in folder.iterdir():
        place = mirror / entry.name
        if entry in mounts:
            continue
        if any(entry in each.parents for each in mounts):
            if entry.is_dir():
                _bind_the_rest(entry, place, mounts)
            continue
        try:
            if entry.is_symlink():
                place.symlink_to(entry.readlink())
                continue
            if entry.is_dir():
                place.mkdir(exist_ok=True)
            else:
                os.close(os.open(place, os.O_CREAT | os.O_NOFOLLOW, 0o600))
            mount(entry, place, MS_BIND | MS_REC)
        except (FileExistsError, FileNotFoundError, PermissionError):
            continue  # mirrored by an earlier job, gone since the listing, or not the user's to see


def unshare(more: int = 0) -> None:
    """Leaves the machine's mounts, and any more of its namespaces."""
    uid, gid = os.geteuid(), os.getegid()
    if _libc.unshare(CLONE_NEWNS | more) != 0:
        _check(_libc.unshare(CLONE_NEWUSER | CLONE_NEWNS | more), "unshare")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    mount(None, Path("/"), MS_SLAVE | MS_REC)


def mount(source: Path | None, target: Path, flags: int) -> None:
    encoded = os.fsencode(source) if source is not None else None
    _check(_libc.mount(encoded, os.fsencode(target), None, ctypes.c_ulong(flags), None), target)


def _check(status: int, subject: str | Path) -> None:
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(subject))


if __name__ == "__main__":
    if sys.platform != "linux":
        sys.exit(1)
    unshare()
