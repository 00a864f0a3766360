import pytest


@pytest.fixture(scope="session")
def fragile_fleet(running_fleet):
    with running_fleet(lease_seconds=2, autostop_patience_seconds=1, step_tries=12) as fleet:
        yield fleet


@pytest.fixture
def fleet(fragile_fleet):
    fragile_fleet.restore()
    return fragile_fleet
