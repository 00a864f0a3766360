"""The `aws` section of the config, as it applies to one region."""

import fnmatch
import shlex
from typing import Annotated

from pydantic import Field

from skyfleet.providers.errors import DeniedError
from skyfleet.providers.sections import ProviderSettings, Section
from skyfleet.task.fields import Word, as_list, spelled

AWS = "aws"
LOCAL_CREDENTIALS = "LOCAL_CREDENTIALS"
# The instance profile that SkyPilot makes for SERVICE_ACCOUNT.
SKYPILOTS_PROFILE = "skypilot-v1"

Names = Annotated[list[Word], spelled(as_list)]
# One name, or a name for each glob of clusters' names.
ByCluster = str | dict[str, str] | list[dict[str, str]] | None


class Provision(Section):
    ssh_timeout: int = Field(600, gt=0)


class Settings(ProviderSettings):
    name = AWS
    refused = ()

    profile: Word | None = None
    use_instance_role: bool = False
    bucket_role_arn: Word | None = None
    labels: dict[str, Word] = {}
    vpc_name: Word | None = None
    vpc_names: Names = []
    subnet_names: Names = []
    security_group_name: ByCluster = None
    remote_identity: ByCluster = None
    use_internal_ips: bool = False
    use_ssm: bool | None = None
    ssh_proxy_command: str | dict[str, str | None] | None = None
    ssh_user: Annotated[Word, Field(pattern="^[a-z_][a-z0-9_-]{0,31}$")] = "ubuntu"
    disk_encrypted: bool = False
    specific_reservations: Names = []
    prioritize_reservations: bool = False
    post_provision_runcmd: Annotated[list[str | list[Word]], spelled(as_list)] = []
    provision: Provision = Field(default_factory=Provision)

    @property
    def needs_ssm(self) -> bool:
        if self.use_ssm and self.ssh_proxy_command:
            raise DeniedError("aws.use_ssm and aws.ssh_proxy_command are two ways to reach a node; keep one.")
        return self.use_internal_ips and not self.ssh_proxy_command if self.use_ssm is None else self.use_ssm

    @property
    def first_commands(self) -> list[str]:
        return [each if isinstance(each, str) else shlex.join(each) for each in self.post_provision_runcmd]

    def group_for(self, cluster: str) -> str | None:
        return _for_cluster(self.security_group_name, cluster)

    def identity_for(self, cluster: str) -> str | None:
        return _for_cluster(self.remote_identity, cluster)

    def instance_profile_for(self, cluster: str) -> str | None:
        identity = self.identity_for(cluster)
        if identity in (LOCAL_CREDENTIALS, "NO_UPLOAD"):
            return None
        return SKYPILOTS_PROFILE if identity == "SERVICE_ACCOUNT" else identity


def _for_cluster(written: ByCluster, cluster: str) -> str | None:
    if written is None or isinstance(written, str):
        return written
    rules = [rule for some in ([written] if isinstance(written, dict) else written) for rule in some.items()]
    return next((name for glob, name in rules if fnmatch.fnmatchcase(cluster, glob)), None)
