"""What a user's processes find around them on this node, be they a job's or an SSH session's."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from skyfleet_agent import private_root

if TYPE_CHECKING:
    from skyfleet_agent.layout import Layout

# Runs a module of ours. A bundled Python is isolated, so that the image's PYTHON* variables pass it by.
PYTHON = [sys.executable, "-I" if sys.flags.isolated else "-P", "-m"]


STARTUP = """[ ! -f ~/.bashrc ] || . ~/.bashrc
command -v conda >/dev/null && type -t conda | grep -qx file && eval "$(conda shell.bash hook 2>/dev/null)"
:"""


class Surroundings(TypedDict):
    home: str
    private_root: str
    private_mounts: list[str]


def of(layout: "Layout") -> Surroundings:
    return Surroundings(
        home=str(layout.home),
        private_root=str(layout.private_root),
        private_mounts=layout.mounted_privately(),
    )


def enter(surroundings: Surroundings) -> None:
    """Changes this process, which must have a single thread, for its children to inherit."""
    if mounts := surroundings["private_mounts"]:
        private_root.enter(Path(surroundings["private_root"]), [Path(path) for path in mounts])
    for name in [name for name in os.environ if name.startswith("GRPC_")]:
        del os.environ[name]
    os.environ["HOME"] = surroundings["home"]
