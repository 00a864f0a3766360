"""A git workdir is fetched here, with the user's own credentials, and uploaded like any folder.

So neither the server nor a node needs a route to the repository, or a key to it.
"""

import contextlib
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from skyfleet.errors import InvalidError
from skyfleet.task.model import GitSource

# git runs this for a password. The token stays in the environment, out of every file and argument.
_TOKEN_HELPER = '!f() { echo username=x-access-token; echo "password=$GIT_TOKEN"; }; f'


def without_credentials(url: str) -> str:
    return re.sub(r"^(https?://)[^/@]*@", r"\1", url)


@contextlib.contextmanager
def checked_out(source: GitSource) -> Iterator[Path]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    environment["GIT_TERMINAL_PROMPT"] = "0"
    if key := os.environ.get("GIT_SSH_KEY_PATH"):
        environment["GIT_SSH_COMMAND"] = (
            f"ssh -o IdentitiesOnly=yes -i {shlex.quote(str(Path(key).expanduser()))}"
        )
    helper = (
        ["-c", "credential.helper=", "-c", f"credential.helper={_TOKEN_HELPER}"]
        if os.environ.get("GIT_TOKEN")
        else []
    )
    shown, ref = without_credentials(source.url), source.ref or "HEAD"

    with tempfile.TemporaryDirectory() as folder:

        def git(*arguments: str) -> None:
            command = ["git", *helper, f"--git-dir={folder}/.git", f"--work-tree={folder}", *arguments]
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, errors="replace", check=False
            )
            if done.returncode:
                complaint = done.stderr.replace(source.url, shown).strip()
                raise InvalidError(f"workdir: cannot fetch {ref} of {shown}: {complaint}")

        subprocess.run(["git", "init", "--quiet", "--template=", folder], env=environment, check=True)
        try:
            git("fetch", "--quiet", "--depth=1", "--", source.url, ref)
            git("checkout", "--quiet", "--detach", "FETCH_HEAD")
        except InvalidError:
            if not re.fullmatch(r"[0-9a-f]{4,40}", ref):
                raise
            # A server is not asked for a short commit id, and some refuse a whole one.
            git("fetch", "--quiet", "--tags", "--", source.url, "+refs/heads/*:refs/remotes/origin/*")
            git("checkout", "--quiet", "--detach", ref)
        git("remote", "add", "--", "origin", shown)
        yield Path(folder).resolve()
