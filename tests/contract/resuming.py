"""The checkpoints example, with its node taken away twice."""

import re

from tests.beds.engines import REPOSITORY
from tests.beds.managed import Jobs
from tests.beds.waiting import eventually


def assert_resumes_twice(fleet, kill_node_of, *flags):
    """Returns the job's id."""
    jobs, example = Jobs(fleet), REPOSITORY / "examples/checkpoints"
    with fleet.cli.spawn(
        "jobs", "launch", "-y", "--env=STEPS=100", *flags, "task.yaml", cwd=example
    ) as attached:
        job_id = int(attached.stdout.readline().split()[-1])
        for losses in range(2):
            job = jobs.until(job_id, "RUNNING", recoveries=losses)
            eventually(lambda: "saved step" in jobs.output(job_id))
            kill_node_of(job.tasks[0].cluster)
        followed, remarks = (stream.decode() for stream in attached.communicate(timeout=90))

    assert attached.returncode == 0, remarks
    starts = [int(step) for step in re.findall(r"starting from step (\d+)", followed)]
    assert 0 == starts[0] < starts[1] < starts[2]
    assert followed.endswith("y = 3.00x + 2.00\n")
    assert jobs.causes(job_id) == ["lost", "lost", "succeeded"]
    assert fleet.cli("jobs", "logs", job_id).out == followed
    return job_id
