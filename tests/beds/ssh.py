"""OpenSSH's clients, pointed at the config that `skyfleet ssh-config` has made."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


class Ssh:
    def __init__(self, cli, **variables):
        if not (shutil.which("ssh") and shutil.which("rsync")):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("needs ssh and rsync")
        cli("ssh-config", "-y")
        self._variables = {"PATH": os.environ["PATH"], **variables}
        self.home = Path(cli.environment["HOME"])
        # ssh finds its own config through passwd, and not through HOME.
        self.options = ["-F", str(self.home / ".ssh/config"), "-o", "BatchMode=yes"]

    def __call__(self, *arguments, program="ssh", expect=0, **options):
        flags = ["-e", " ".join(["ssh", *self.options])] if program == "rsync" else self.options
        # With none of the user's variables, as when an editor starts it.
        done = subprocess.run(
            [program, *flags, *map(str, arguments)],
            env=self._variables,
            capture_output=True,
            timeout=60,
            **{"input": b"", **options},
        )
        assert done.returncode == expect, done.stderr
        return done

    def spawn(self, *arguments):
        return subprocess.Popen(
            ["ssh", *self.options, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
