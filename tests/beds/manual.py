"""Runs the manual's own commands."""

import os
import re
import subprocess

from tests.beds.engines import REPOSITORY


def follow(title, home, cwd=None, namespace="skyfleet-system"):
    """The block in docs/deployment.md whose first comment starts so."""
    [block] = re.findall(
        rf"```sh\n(# {title}.*?)```", (REPOSITORY / "docs/deployment.md").read_text(), re.DOTALL
    )
    script = block.replace("skyfleet-system", namespace)
    subprocess.run(["bash", "-ec", script], cwd=cwd, env=os.environ | {"HOME": str(home)}, check=True)
