import os
import time

import pytest

from tests.beds.tampering import switch_off_the_reaper
from tests.chaos.checker import violations
from tests.chaos.trial import Trial

pytestmark = pytest.mark.timeout(420)

PURGED_AND_STILL_BILLED = """
    SELECT 1 FROM run_intervals JOIN attempts ON attempts.id = attempt_id
    WHERE attempts.finished_at IS NOT NULL AND run_intervals.ended_at IS NULL
"""


@pytest.fixture(autouse=True)
def _bed():
    if not os.environ.get("LAB_BED_INSIDE"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs 'make test-infra' as root")


def test_two_minutes_of_faults_break_no_promise(tmp_path):
    deadline = time.monotonic() + 120

    history = Trial(tmp_path, seed=2).run(lambda _: time.monotonic() > deadline)

    assert violations(history) == {}
    assert len(history.faults) > 40
    assert history.served
    assert {work.is_managed for work in history.work if work.status == "SUCCEEDED"} == {False, True}


@pytest.mark.long
def test_without_the_reaper_the_checker_finds_a_leak(tmp_path):
    trial = Trial(tmp_path, seed=1, sabotage=switch_off_the_reaper)

    history = trial.run(lambda _: trial.fleet.sql(PURGED_AND_STILL_BILLED), {"refuse_at_provider": (1, 4)})

    assert "no_machine_leaks" in violations(history)
