"""Services and pools on real pods."""

import json

import pytest

from tests.beds import kube, serving
from tests.beds.managed import Jobs

SMALL = kube.SMALL_WITH_PYTHON | {"infra": "k8s/lab"}


@pytest.fixture
def services(fleet, tmp_path):
    with serving.for_a_while(fleet, tmp_path, SMALL) as services:
        yield services


def delete(cluster):
    kube.kubectl("delete", "pod", "--grace-period=1", "--wait=false", kube.pod_name(cluster))


@pytest.mark.timeout(300)
def test_no_change_fails_a_request_and_a_deleted_pod_is_replaced(fleet, services):
    def kill(replica):
        assert len(kube.ours()) == 2  # the pods, and no way in but the balancer
        delete(replica.cluster)

    victim = serving.withstand_changes(fleet, services, "web", kill)

    assert "the pod was deleted" in fleet.client.replica("service", "web", victim.id).reason
    assert "through its line" not in str(services.events("web", "load_balancer"))


def test_a_pools_job_recovers_from_the_deletion_of_its_worker(fleet, services, tmp_path):
    jobs, file = Jobs(fleet), tmp_path / "pool.yaml"
    file.write_text(json.dumps({"resources": SMALL, "setup": "echo $SKYPILOT_SERVE_REPLICA_ID >~/id"}))
    fleet.cli("jobs", "pool", "apply", "-y", "-p", "warm", file)
    job_id = jobs.submit("grep 2 ~/id || sleep 600", whole={"pool": "warm"})

    delete(jobs.until(job_id, "RUNNING").tasks[0].cluster)

    assert jobs.until(job_id, "SUCCEEDED").tasks[0].worker == 2
    assert jobs.causes(job_id) == ["lost", "succeeded"]
