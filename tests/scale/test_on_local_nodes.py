"""Two hundred managed jobs on real local nodes, while the fleet is killed around them."""

from collections import Counter

import pytest

from skyfleet.schemas.managed import JobFilter
from tests.beds.havoc import havoc
from tests.beds.managed import Jobs
from tests.beds.waiting import eventually

JOBS, EACH_SWEEP = 200, 5


@pytest.mark.timeout(900)
def test_no_job_is_lost_or_run_twice_and_no_cluster_remains(running_fleet, tmp_path):
    with running_fleet(lease_seconds=2, survey_seconds=2) as fleet:
        jobs = Jobs(fleet)
        with havoc(fleet):
            run = f"echo $SKYPILOT_MANAGED_JOB_ID | tee -a {tmp_path}/runs"
            for _ in range(JOBS // EACH_SWEEP):
                jobs.submit(run, whole={"num_jobs": EACH_SWEEP})
            jobs.settle(seconds=800)

        every_id = list(range(1, JOBS + 1))
        assert Counter(job.status for job in fleet.client.managed_jobs(JobFilter())) == {"SUCCEEDED": JOBS}
        assert sorted(map(int, (tmp_path / "runs").read_text().split())) == every_id
        assert [int(jobs.output(job_id)) for job_id in every_id] == every_id
        eventually(lambda: not list(fleet.folder.glob("nodes/*/*-*")))
