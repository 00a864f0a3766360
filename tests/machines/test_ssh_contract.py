import pytest

from skyfleet.providers.ssh.provider import SshProvider
from skyfleet.schemas.pools import PoolSpec
from skyfleet.task.resources import Resources
from tests.beds import lab as bed
from tests.contract.cluster_suite import ClusterSuite
from tests.contract.provider_suite import ProviderSuite


@pytest.fixture(scope="module")
def hosts(lab):
    return [lab.host().boot() for _ in range(2)]


@pytest.fixture(scope="module")
def pool(make_pool, hosts):
    return make_pool(*hosts)


class TestProvider(ProviderSuite):
    @pytest.fixture
    def make_provider(self, make_context, lab, hosts):
        def make_provider(deployment):
            provider = SshProvider(make_context(deployment, {}, "lab"))
            listed = [host.address for host in hosts]
            provider.set_pool(
                "lab", PoolSpec(user=bed.USER, private_key=lab.key.read_text(), hosts=listed), print
            )
            return provider

        return make_provider

    @pytest.fixture
    def resources(self):
        return Resources(cpus=0.5, memory=1)

    @pytest.fixture
    def settings(self):
        return {}


class TestClusters(ClusterSuite):
    @pytest.fixture
    def flags(self, pool):
        return ["--infra", pool]

    @pytest.fixture
    def agent_state(self):
        return "$SKYFLEET_NODE/agent"
