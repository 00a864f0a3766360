"""The provider's contract on a real AWS account, with the smallest machines. Run by `make test-live`."""

import dataclasses
import io
import os

import pytest

from skyfleet.catalog.library import Catalogs
from skyfleet.catalog.market import Market
from skyfleet.providers.aws.provider import AwsProvider
from skyfleet.providers.aws.sessions import Session
from skyfleet.task.resources import Resources
from tests.beds.catalogs import write_catalogs
from tests.beds.engines import RUNTIMES
from tests.contract.provider_suite import ProviderSuite, swept

REGION = os.environ.get("SKYFLEET_LIVE_REGION")

pytestmark = [pytest.mark.skipif(not REGION, reason="needs 'make test-live'"), pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    AwsProvider.write_catalog(text := io.StringIO(), [REGION], print)
    return Market(
        Catalogs(None, write_catalogs(tmp_path_factory.mktemp("prices"), {"aws": text.getvalue()}), None)
    )


class TestProvider(ProviderSuite):
    @pytest.fixture
    def make_provider(self, make_context, market):
        scope = f"{Session(None, may_ask_the_machine=False).identity().account}/{REGION}"

        def build(deployment):
            print(f"Whatever is left has the tag skyfleet:deployment={deployment}.")
            return AwsProvider(
                dataclasses.replace(make_context(deployment, {}, scope, RUNTIMES), market=market)
            )

        with swept(build) as make_provider:
            yield make_provider

    @pytest.fixture
    def resources(self):
        return Resources(instance_type="m6i.large", cpus=2, memory=8, disk_size=20, region=REGION)

    @pytest.fixture
    def settings(self):
        return {}
