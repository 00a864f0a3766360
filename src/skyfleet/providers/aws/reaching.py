"""The SSH login to a node: direct, through the admin's proxy command, or through Session Manager."""

import re
import shlex
import shutil

from skyfleet.lifecycle.reports import Node
from skyfleet.providers.aws.network import SSH_PORT
from skyfleet.providers.aws.settings import Settings
from skyfleet.providers.errors import DeniedError
from skyfleet.providers.remote.logins import Login

_SSM_PROGRAMS = ("aws", "session-manager-plugin")


def address_of(node: Node, settings: Settings) -> str:
    """Empty until it has one."""
    return node.ip if settings.use_internal_ips else node.public_ip


def require_a_way_in(settings: Settings) -> None:
    if settings.needs_ssm and (absent := [name for name in _SSM_PROGRAMS if not shutil.which(name)]):
        raise DeniedError(
            f"Reaching nodes through Session Manager needs {' and '.join(absent)} on the server. "
            "Or set aws.ssh_proxy_command, or aws.use_ssm: false if the server has a route to them."
        )


def login_to(region: str, node: Node, settings: Settings, private_key: str) -> Login:
    host, proxy = address_of(node, settings), None
    if settings.needs_ssm:
        profile = ["--profile", settings.profile] if settings.profile else []
        session = ["--document-name", "AWS-StartSSHSession", "--parameters", f"portNumber={SSH_PORT}"]
        where = ["--target", node.id, "--region", region]
        proxy = shlex.join(["aws", "ssm", "start-session", *where, *session, *profile])
    elif isinstance(settings.ssh_proxy_command, str):
        tokens = {"h": host, "n": host, "p": str(SSH_PORT), "r": settings.ssh_user, "%": "%"}
        proxy = re.sub("%([hnpr%])", lambda token: tokens[token[1]], settings.ssh_proxy_command)
    # Addresses are reused, and an instance's id is not.
    return Login(
        name=node.id,
        host=host,
        user=settings.ssh_user,
        private_keys=(private_key,),
        proxy_command=proxy,
        key_alias=node.id,
    )
