import pytest


@pytest.fixture(scope="module")
def fleet(running_fleet):
    with running_fleet(lease_seconds=2) as fleet:
        yield fleet
