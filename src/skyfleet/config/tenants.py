"""The `tenants` section: what an admin lets a workspace's users do, and how it shares machines."""

from enum import StrEnum
from ipaddress import IPv4Address, IPv6Address, IPv6Network

from pydantic import Field, IPvAnyNetwork

from skyfleet.task.fields import Model

# An address in these carries an IPv4 one in its last four bytes, which is where it may lead.
_TRANSLATED = [IPv6Network(each) for each in ("::/96", "::ffff:0:0/96", "64:ff9b::/96")]
# Azure's own services for a machine, at an address that counts as public.
_AZURE_HOST = IPv4Address("168.63.129.16")


class Privilege(StrEnum):
    PRIVILEGED_PODS = "privileged_pods"
    HOST_PATHS = "host_paths"
    HOST_NETWORK = "host_network"
    IDENTITIES = "identities"
    DEVICES = "devices"
    RUN_OPTIONS = "run_options"


class LowGpuUse(Model):
    percent: float = Field(5, gt=0, le=100)
    # An agent keeps a day of samples.
    minutes: float = Field(gt=0, le=24 * 60)


class Tenants(Model):
    allow: list[Privilege] = []
    webhook_networks: list[IPvAnyNetwork] = []
    share: float = Field(1, gt=0)
    preemption: bool = False
    longest_idle_minutes: float | None = Field(None, gt=0, le=1e7)
    low_gpu_use: LowGpuUse | None = None

    def why_unreachable(self, address: IPv4Address | IPv6Address) -> str | None:
        """For a webhook."""
        meant = IPv4Address(address.packed[-4:]) if any(address in each for each in _TRANSLATED) else address
        meant = getattr(meant, "sixtofour", None) or meant
        is_public = meant.is_global and not meant.is_multicast and meant != _AZURE_HOST
        if is_public or any(address in network for network in self.webhook_networks):
            return None
        return "address is not a public one, and tenants.webhook_networks does not have it"
