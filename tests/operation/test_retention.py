"""What is deleted with age, and what must stay. Rows and files are made old by hand."""

import io
import os
import time
import uuid

import pytest

from skyfleet.blobs import upload_key
from skyfleet_jobs_controller import housekeeping, retention
from tests.beds import serving
from tests.beds.managed import Jobs
from tests.beds.waiting import eventually


def let_a_year_pass(fleet):
    for table, column in [
        *(("commands", "finished_at"), ("clusters", "ended_at"), ("uploads", "used_at")),
        *(("events", "created_at"), ("audit_records", "created_at")),
    ]:
        fleet.sql(f"UPDATE {table} SET {column} = {column} - interval '401 days'")
    for path in fleet.folder.glob("blobs/**/*"):
        os.utime(path, (0, time.time() - 401 * 86400))


def blobs(fleet, kind):
    return {path.name for path in fleet.folder.glob(f"blobs/{kind}/**/*") if path.is_file()}


@pytest.fixture
def workdir(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/file").write_text(str(tmp_path))
    return tmp_path / "work"


def test_an_ended_clusters_requests_events_logs_and_uploads_expire_and_a_live_ones_stay(fleet, name, workdir):
    fleet.cli("launch", "-y", "-c", f"{name}gone", "--workdir", workdir, "cat file")
    fleet.cli("launch", "-y", "-c", name, "echo kept")
    fleet.do("down", f"{name}gone")
    housekeeping.keep_house(fleet.runtime)
    assert (len(blobs(fleet, "logs")), len(blobs(fleet, "uploads"))) == (2, 1)

    let_a_year_pass(fleet)
    housekeeping.keep_house(fleet.runtime)
    retention.forget_old_records(fleet.runtime)

    assert (len(blobs(fleet, "logs")), blobs(fleet, "uploads")) == (1, set())
    assert fleet.sql("SELECT DISTINCT cluster_name FROM commands") == [(name,)]
    assert fleet.sql("SELECT 1 FROM events UNION SELECT 1 FROM audit_records") == []
    assert (fleet.client.events(f"{name}gone"), fleet.job_statuses(f"{name}gone")) == ([], ["SUCCEEDED"])
    assert "have expired" in fleet.cli("logs", f"{name}gone", 1, expect=None).err
    assert "ended long ago are deleted" in fleet.cli("logs", "--provision", f"{name}gone", expect=None).err
    assert "kept" in fleet.cli("logs", name, 1).out
    assert "is up" in fleet.cli("logs", "--provision", name).out
    assert str(workdir.parent) in fleet.cli("exec", name, "--workdir", workdir, "cat file").out


def test_a_managed_job_keeps_its_upload_while_it_can_be_retried_and_outlives_its_requests(
    fleet, workdir, tmp_path
):
    jobs = Jobs(fleet)
    job_id = jobs.launch(tmp_path, f"{{workdir: {workdir}, run: 'cat file; test -e {tmp_path}/mended'}}")
    jobs.until(job_id, "FAILED")
    jobs.settle()

    let_a_year_pass(fleet)
    housekeeping.keep_house(fleet.runtime)
    assert (
        fleet.sql("SELECT kind FROM commands WHERE managed_job_id IS NOT NULL OR kind = 'jobs/launch'") == []
    )
    (tmp_path / "mended").touch()
    fleet.cli("jobs", "retry", "-y", job_id)

    jobs.until(job_id, "SUCCEEDED")
    assert [jobs.output(job_id, attempt) for attempt in (0, 1)] == [str(tmp_path)] * 2


def test_an_upload_whose_blob_is_gone_is_sent_again(fleet, name, workdir):
    fleet.cli("launch", "-y", "-c", name, "--workdir", workdir, "true")
    for path in fleet.folder.glob("blobs/uploads/*/*"):
        path.unlink()
    launch = ("launch", "-y", "-c", f"{name}b", "--workdir", workdir, "cat file")

    assert "Run the command again" in fleet.cli(*launch, expect=1).err
    assert str(workdir.parent) in fleet.cli(*launch).out


def test_the_controller_collects_strays_by_itself_and_never_another_databases(fleet):
    [(ours,)] = fleet.sql("SELECT id FROM workspaces")
    for workspace_id, digest in ((ours, "stray"), (uuid.uuid4(), "foreign")):
        fleet.runtime.blobs.put(upload_key(workspace_id, digest), io.BytesIO())
    let_a_year_pass(fleet)
    fleet.runtime.blobs.put(upload_key(ours, "arriving"), io.BytesIO())

    fleet.start("jobs-controller", housekeeping_seconds=1)

    eventually(lambda: "stray" not in blobs(fleet, "uploads"))
    assert {"foreign", "arriving"} <= blobs(fleet, "uploads")


def test_a_pool_keeps_its_upload_and_only_its_old_jobs_lose_their_logs(fleet, workdir, tmp_path):
    jobs = Jobs(fleet)
    (tmp_path / "pool.yaml").write_text(f"{{workdir: {workdir}, setup: echo prepared}}")
    with serving.for_a_while(fleet, tmp_path):
        fleet.cli("jobs", "pool", "apply", "-y", "-p", "warm", tmp_path / "pool.yaml", "--workers", 0)
        let_a_year_pass(fleet)
        housekeeping.keep_house(fleet.runtime)
        fleet.cli("jobs", "pool", "apply", "-y", "-p", "warm", "--workers", 1)
        old, new = (
            jobs.until(jobs.submit("cat file", whole={"pool": "warm"}), "SUCCEEDED").id for _ in range(2)
        )
        before = len(fleet.sql("SELECT 1 FROM log_segments"))

        fleet.sql("UPDATE managed_jobs SET ended_at = ended_at - interval '1 year' WHERE number = %s", old)
        retention.expire_some(fleet.runtime)

        assert len(fleet.sql("SELECT 1 FROM log_segments")) == before - 1
        assert str(tmp_path) in fleet.cli("jobs", "logs", new).out
        assert "prepared" in fleet.cli("jobs", "pool", "logs", "warm").out
