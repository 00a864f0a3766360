import contextlib
import itertools
import os

import pytest
from hypothesis import settings

from skyfleet.errors import NotFoundError
from tests.beds.engines import Postgres
from tests.beds.fleet import SERVICES, Fleet

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.contract")

_names = itertools.count()


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    server = Postgres(tmp_path_factory.mktemp("postgres"))
    yield server
    server.stop()


@pytest.fixture(scope="session")
def running_fleet(tmp_path_factory, postgres):
    @contextlib.contextmanager
    def run(environment=None, postgres=postgres, **settings):
        with contextlib.closing(
            Fleet(tmp_path_factory.mktemp("fleet"), postgres, forks=True, **settings)
        ) as fleet:
            fleet.environment |= environment or {}
            fleet.start(*SERVICES)
            yield fleet

    return run


@pytest.fixture
def name(fleet):
    """A name for the test's cluster. It, and any that starts with it, is terminated afterwards."""
    name = f"c{next(_names)}x"
    yield name
    for cluster in fleet.client.clusters([f"{name}*"]):
        with contextlib.suppress(NotFoundError):
            fleet.do("down", cluster.name)
