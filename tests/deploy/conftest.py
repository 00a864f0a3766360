import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def _bed():
    if not os.environ.get("DEPLOY_BED_INSIDE"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs 'make test-infra' as root")
